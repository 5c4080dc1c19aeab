from nightcrew.runs.feature import Feature


class Budgets(Feature):
    pass
