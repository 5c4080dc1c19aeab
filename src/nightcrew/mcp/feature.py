from nightcrew.runs.feature import Feature


class McpServers(Feature):
    pass
