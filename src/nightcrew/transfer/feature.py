import time

from nightcrew.home import Home
from nightcrew.runs.feature import Feature
from nightcrew.transfer import storing


class Imports(Feature):
    async def serve(self, home: Home) -> None:
        await home.bell.repeat(lambda: time.time() + storing.REST if storing.step(home, orphans_only=True) else None)
