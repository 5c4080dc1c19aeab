import asyncio
import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from nightcrew import steady_clock
from nightcrew.home import Home
from nightcrew.runs.feature import Feature

ROUND_EVERY = 600.0
STEP_PAUSE = 0.05
LOG_BYTES = 5_000_000
log = logging.getLogger(__name__)


class Maintenance(Feature):
    async def serve(self, home: Home) -> None:
        from nightcrew.ops import staging
        from nightcrew.ops.retention import prune

        while True:
            staging.sweep(home.path)
            rotate(home.path / "logs" / "daemon.log", copies=3)
            rotate(home.path / "logs" / "stderr.log", copies=1)
            pruned = 0
            for count in prune(home, steady_clock.now(home.path).earliest - home.config.retention):
                pruned += count
                await asyncio.sleep(STEP_PAUSE)
            if pruned:
                log.info(
                    "Pruned %s runs, batches, messages, memory versions and blobs that were past `retention`.", pruned
                )
            await asyncio.sleep(ROUND_EVERY)


def rotate(path: Path, copies: int) -> None:
    """Copy and cut, because the processes that append to this file keep it open."""
    if path.exists() and path.stat().st_size > LOG_BYTES:
        for number in range(copies - 1, 0, -1):
            with suppress(FileNotFoundError):
                Path(f"{path}.{number}").replace(f"{path}.{number + 1}")
        shutil.copy(path, f"{path}.1")
        os.truncate(path, 0)
