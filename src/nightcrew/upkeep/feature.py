import asyncio
import logging
import os
import shutil
from pathlib import Path

from nightcrew.home import Home
from nightcrew.runs.feature import Feature
from nightcrew.upkeep.steady import SteadyClock

ROUND_EVERY = 600.0
STEP_PAUSE = 0.05
STDERR_BYTES = 5_000_000
log = logging.getLogger(__name__)


class Upkeep(Feature):
    async def serve(self, home: Home) -> None:
        from nightcrew.upkeep import drafts
        from nightcrew.upkeep.retention import prune

        clock = SteadyClock(home)
        while True:
            drafts.sweep(home.path)
            rotate(home.path / "logs" / "stderr.log")
            pruned = 0
            for count in prune(home, clock.now() - home.config.retention):
                pruned += count
                await asyncio.sleep(STEP_PAUSE)
            if pruned:
                log.info("Pruned %s runs, batches, messages and memory versions that were past `retention`.", pruned)
            await asyncio.sleep(ROUND_EVERY)


def rotate(path: Path) -> None:
    """Copy and cut, because the processes that append to this file keep it open."""
    if path.exists() and path.stat().st_size > STDERR_BYTES:
        shutil.copy(path, f"{path}.1")
        os.truncate(path, 0)
