"""The real runner, in a test's own process."""

import asyncio
from dataclasses import dataclass

from nightcrew.runs import lifecycle, records
from nightcrew.runs.runner import Runner
from nightcrew.runs.scope import Scope


@dataclass
class Once(Scope):
    """One run, driven to its next stop as a daemon's worker would drive it. Its messages are left in the outbox."""

    run_id: str
    driven = False
    background = True

    def due(self, busy):
        return [] if busy or self.driven else [self.run_id]

    def before_claim(self, run_id):
        return bool(lifecycle.change(self.home, run_id, wake_at=0))

    def stopped(self, run_id, run):
        self.driven = True


async def driving(home, run_id):
    await Runner(Once(home, run_id)).run()
    return records.get(home, run_id)


def drive(home, run_id):
    return asyncio.run(driving(home, run_id))
