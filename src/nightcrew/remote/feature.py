from nightcrew.runs.feature import Feature


class Remote(Feature):
    pass
