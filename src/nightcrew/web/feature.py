from nightcrew.runs.feature import Feature


class Web(Feature):
    pass
