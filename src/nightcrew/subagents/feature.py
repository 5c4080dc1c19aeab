from nightcrew.runs.feature import Feature


class Subagents(Feature):
    pass
