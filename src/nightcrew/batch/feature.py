from nightcrew.runs.feature import Feature


class Batches(Feature):
    pass
