from nightcrew.runs.feature import Feature


class Board(Feature):
    pass
