from nightcrew.runs.feature import Feature


class OutsideAgents(Feature):
    pass
