from nightcrew.runs.feature import Feature


class Upkeep(Feature):
    pass
