"""Fifty runs at once in one process, from when the file `go` exists."""

import asyncio
import json
import os
import time
from pathlib import Path

import nightcrew
import nightcrew.models.hosted


async def race():
    return await asyncio.gather(*(nightcrew.run_async("Go", tools="none") for _ in range(50)))


Path(f"ready-{os.getpid()}").touch()
while not Path("go").exists():
    time.sleep(0.01)
print(json.dumps([[run.status, run.reason, run.usage["cost_usd"]] for run in asyncio.run(race())]))
