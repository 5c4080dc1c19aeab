from nightcrew.runs.feature import Feature


class Skills(Feature):
    pass
