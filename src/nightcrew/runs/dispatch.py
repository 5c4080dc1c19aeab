"""Seeing that work which is due gets a runner: the daemon's, or else a detached process that ends with the work."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.feature import features
from nightcrew.runs.records import Run

_adopting: ContextVar[Callable[..., None]] = ContextVar("adopting")


def announce(home: Home, run: Run) -> None:
    """Called in the transaction that makes a run due."""
    if run.wake_at is None or run.status == "running":
        return
    if not any(feature.takes_over(home, run) for feature in features(home)) and needs_a_process(home, run.queue):
        home.db.after_commit(_adopter(home), run.root)


def needs_a_process(home: Home, queue: str) -> bool:
    """Whether this machine could do the work in this queue, and no daemon will."""
    if owners.daemon_is_here(home):
        return False
    return not home.db.shared or (queue in owners.queues_here(home) and not owners.daemon_runs(home, queue))


def will_go_on(home: Home, run: Run, *, patience: float) -> bool:
    """False once it is over, or has lost its runner and nobody will give it another."""
    if run.status == "interrupted" or (run.owner and not owners.is_alive(home, run.owner)):
        return run.background and owners.daemon_runs(home, run.queue)
    if run.reason == "workdir" and run.wake_at and run.wake_at < time.time() - patience:
        return owners.daemon_runs(home, run.queue)  # else the command that waited with it has been killed
    return not run.finished


@contextmanager
def adopting(adopt: Callable[..., None]) -> Iterator[None]:
    """A detached process takes the runs that its own runs wake, or a long chain would start a process for each."""
    token = _adopting.set(adopt)
    try:
        yield
    finally:
        _adopting.reset(token)


@contextmanager
def together(home: Home) -> Iterator[None]:
    """One process takes all the runs that are woken in here, however many transactions that takes."""
    adopt, woken = _adopter(home), list[str]()
    try:
        with adopting(lambda *run_ids: woken.extend(run_ids)):
            yield
    finally:
        home.db.after_commit(lambda: woken and adopt(*woken))  # in a caller's transaction, they are still to come


def _adopter(home: Home) -> Callable[..., None]:
    return _adopting.get(Spawn(home, ("runs", "work")))


@dataclass(frozen=True)
class Spawn:
    """Equal for one command, so that a transaction which wakes many runs starts one process."""

    home: Home
    command: tuple[str, ...]

    def __call__(self, *arguments: str) -> None:
        spawn(self.home, *self.command, *dict.fromkeys(arguments))


def spawn(home: Home, *arguments: str) -> subprocess.Popen[bytes]:
    """Start a nightcrew command that outlives this process and its terminal."""
    (home.path / "logs").mkdir(exist_ok=True)
    with (home.path / "logs" / "stderr.log").open("ab") as errors:
        return subprocess.Popen(
            [sys.executable, "-m", "nightcrew", "--home", str(home.path), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd="/",
            start_new_session=True,
        )
