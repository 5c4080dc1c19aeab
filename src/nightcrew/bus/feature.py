from nightcrew.runs.feature import Feature


class Bus(Feature):
    pass
