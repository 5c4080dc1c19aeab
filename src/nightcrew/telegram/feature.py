from nightcrew.runs.feature import Feature


class Telegram(Feature):
    pass
