"""A chat is a run that gets more messages. A task that was made in one comes back to it as such a message."""

from collections.abc import Iterator
from contextlib import contextmanager

from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.jobs import prompts, slots
from nightcrew.jobs.jobs import Job
from nightcrew.locks import is_locked, lock_soon
from nightcrew.runs import lifecycle, records
from nightcrew.runs.entries import UserMessage
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.units import format_time


@contextmanager
def attending(home: Home, run_id: str) -> Iterator[None]:
    """While this lasts, the daemon leaves the conversation's tasks to this process."""
    path = home.path / "chats" / run_id
    if not (lock := lock_soon(path)):
        raise ConflictError(f"Chat {run_id} is open in another terminal. `nightcrew runs reply` can still write to it.")
    with lock:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
    home.wakeup.notify()


def adopt(home: Home, run: Run) -> Run:
    """Make any run a chat. It keeps the rights that it had."""
    return run if run.spec.chat else lifecycle.change(home, run.id, spec=run.stored_spec | {"chat": True})


def attended(home: Home) -> list[str]:
    return [path.name for path in (home.path / "chats").glob("*") if is_locked(path)]


def come_back(home: Home, job: Job, key: str, due: float, *, attended: bool) -> bool:
    """Queue a task as its conversation's next message. False if it has none, or that has been pruned."""
    if not job.conversation or not records.get_or_none(home, job.conversation):
        return False
    if any(message.job == job.id for message in lifecycle.waiting_messages(home, job.conversation)):
        slots.skip(home, job, key, due, Outcome("skipped", "overlap", "The chat had not yet got to the slot before."))
        return True
    text = prompts.render(home, job, job.spec.run.prompt, None)
    if not text.strip():
        raise UsageError(f"The prompt, `{job.spec.run.prompt}`, is empty once its placeholders are filled in.")
    remark = f"[Your scheduled task '{job.name}' came due at {format_time(due, job.zone)}. Do it now.]"
    run = lifecycle.reply(home, job.conversation, UserMessage(text, [remark], job=job.id), background=not attended)
    if not attended and run.status in ("interrupted", "queued"):  # its terminal may have died during a turn
        lifecycle.wake(home, run)
    return True
