from nightcrew.runs.feature import Feature


class Personas(Feature):
    pass


class Policy(Feature):
    pass
