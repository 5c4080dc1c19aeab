import time

from nightcrew.home import Home
from nightcrew.jobs.importers import storing
from nightcrew.runs.feature import Feature


class Imports(Feature):
    async def serve(self, home: Home) -> None:
        await home.wakeup.repeat(lambda: time.time() if storing.step(home, orphans_only=True) else None)
