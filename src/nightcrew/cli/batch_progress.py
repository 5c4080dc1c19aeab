"""A batch's progress: a bar on a terminal, and a line now and then in a log."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nightcrew.batch import records
from nightcrew.batch.records import Batch, Tally
from nightcrew.cli.common import tell
from nightcrew.home import Home
from nightcrew.units import format_cost, format_duration

BAR_EVERY, LINE_EVERY = 0.3, 15.0
COUNTING_SHARE = 0.02  # of the time, however large the batch


def counts_in_words(batch: Batch, tally: Tally) -> str:
    others = ("failed", "cancelled", "waiting", "running", "pending")
    counts = "".join(f", {tally.counts[status]:,} {status}" for status in others if tally.counts[status])
    return f"{tally.counts['succeeded']:,} of {batch.total:,} succeeded{counts}; {format_cost(tally.cost)}"


async def watch(home: Home, batch: Batch) -> None:
    """Until cancelled."""
    began, done_before = time.monotonic(), records.tally(home, batch.id).done
    every = pause = BAR_EVERY if sys.stderr.isatty() else LINE_EVERY
    with _display(batch.total, done_before) as show:
        while True:
            await asyncio.sleep(pause)
            now = time.monotonic()
            tally = records.tally(home, batch.id)
            pause = max(every, (time.monotonic() - now) / COUNTING_SHARE)
            words = [f"{tally.done:,}/{batch.total:,}"]
            words += [f"{tally.counts[status]:,} {status}" for status in ("failed", "waiting") if tally.counts[status]]
            words.append(format_cost(tally.cost))
            if rate := (tally.done - done_before) / (now - began):
                words.append(f"{rate:.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min")
                words.append(f"{format_duration(round((batch.total - tally.done) / rate))} left")
            if throttled := records.get(home, batch.id).throttled:
                words.append(f"rate-limited to {throttled} at a time")
            show(tally.done, " · ".join(words))


@contextmanager
def _display(total: int, done: int) -> Iterator[Callable[[int, str], None]]:
    if not sys.stderr.isatty():
        yield lambda done, words: tell(words)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = (BarColumn(bar_width=24), "{task.description}")
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda done, words: bar.update(task, completed=done, description=words, refresh=True)
