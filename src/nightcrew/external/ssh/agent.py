"""The Agent of a run that has a host: probe it, hand the task to what is there, and ride out a broken link."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from nightcrew.external.acp.record import Record, TaskState
from nightcrew.external.ssh import hermes, hosts, nightcrew, slots
from nightcrew.external.ssh.errors import LinkError, RefusedError, RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.external.ssh.probe import probe, probed
from nightcrew.home import Home
from nightcrew.runs.entries import Entry, HostProbed, LinkChanged, Note, TaskFailed, every, last
from nightcrew.runs.outcome import Failed, Outcome, Parked
from nightcrew.runs.session import Session
from nightcrew.units import format_duration

QUICK_RETRIES = 20.0  # a longer outage is spent parked
LONGEST_OUTAGE = 86400.0


async def work(session: Session) -> str:
    alias = _take_a_slot(session)
    try:
        target = hosts.target(session.home, alias, session.spec.workdir, session.spec.persona)
        session.spec = hosts.cut_to_caps(session.spec, target.host).but(host=alias)
        async with asyncio.timeout(session.spec.timeout - session.run.time_used):
            return await _through_outages(session, target)
    except TimeoutError:
        raise Failed("timeout", f"The job reached its time limit of {format_duration(session.spec.timeout)}.") from None
    except (RefusedError, RemoteError) as error:
        session.journal.add(TaskFailed(f"It failed: {error.code}.", error.code))
        raise error if isinstance(error, RemoteError) else Failed("backend", str(error)) from None


def _take_a_slot(session: Session) -> str:
    """The alias of the host. While all its slots are taken, the run goes back to the queue."""
    try:
        if alias := slots.take(session.home, session.run):
            return alias
    except RefusedError as error:
        raise Failed("backend", str(error)) from None
    slots.revive_all(session.home)
    why = f"It waits for a free slot on {session.spec.host}. `nightcrew remote list` shows who has them."
    if all(note.text != why for note in every(Note, session.journal.turn())):
        session.journal.note(why)
    raise Outcome("queued", error=why, wake_at=time.time() + slots.LOOK_AGAIN)


async def _through_outages(session: Session, target: Target) -> str:
    journal, record = session.journal, Record(session)
    if not record.state.sent:
        earlier, found = last(HostProbed, journal.entries), await probe(session.home, target)
        key = earlier.key if earlier else os.urandom(16).hex()
        journal.add(HostProbed(f"{target.alias} has {found['agent']}.", key=key, **found))
    drive = nightcrew.work if probed(journal.entries).agent == "nightcrew" else hermes.work
    while True:
        try:
            return await drive(session, target)
        except LinkError as error:
            if not record.state.sent:
                raise
            if record.state.down_since is None:
                journal.write(LinkChanged(f"Trying again. {error.error}", up=False))
            if (down_for := time.time() - (record.state.down_since or 0)) > LONGEST_OUTAGE:
                raise
            if down_for > QUICK_RETRIES:
                again = time.time() + min(down_for / 2, 300)
                raise Parked(f"The job may be going on, out of reach. {error.error}", again, "backend") from None
            await asyncio.sleep(0.2 + down_for / 2)
            session.checkpoint()


async def stop(session: Session, *, final: bool) -> None:
    """End what may still be running there. Another nightcrew is left to its work unless the run is over."""
    home, journal, run_id = session.home, session.journal, session.run.id
    turn, place = TaskState.of(journal.turn()), slots.placement(home, run_id)
    if turn.cut_off:  # nothing runs there until a person resumes it
        slots.free(home, run_id)
    if not place or not turn.sent or turn.over:
        return
    if final:
        if warning := await end_there(home, run_id, place["host"], journal.entries):
            journal.add(Note(warning))
    elif probed(journal.entries).agent == "hermes":
        with suppress(RefusedError, RemoteError):  # its watchdog ends it, and so does the next attempt
            await hermes.stop(home, hosts.target(home, place["host"]), journal.entries)
    elif (task := asyncio.current_task()) and task.cancelling():
        journal.add(Note(f"{place['host']} carries on. `nightcrew remote cancel {run_id}` ends the work."))


async def end_there(home: Home, run_id: str, alias: str, entries: Sequence[Entry]) -> str | None:
    """End the work of the turn that `entries` stop in. Returns a warning if it may be going on."""
    end = hermes.stop if probed(entries).agent == "hermes" else nightcrew.stop
    warning = None
    try:
        await end(home, hosts.target(home, alias), entries)
    except (RefusedError, RemoteError) as error:
        why = error.error if isinstance(error, RemoteError) else error
        warning = f"The work on {alias} could not be stopped, and may go on until its time limit. {why}"
        warning = f"{warning.rstrip('.')}. `nightcrew remote cancel {run_id}` tries again."
    with home.db.write():
        slots.change(home, run_id, warning=warning)
    return warning
