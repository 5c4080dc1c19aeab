"""The Agent of a run that has a host: probe it, hand the task to what is there, and ride out a broken link."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from nightcrew.acp.record import Record, facts
from nightcrew.home import Home
from nightcrew.remote import hermes, hosts, nightcrew, slots
from nightcrew.remote.faults import LinkError, RefusedError, RemoteError
from nightcrew.remote.hosts import Target
from nightcrew.remote.probe import probe
from nightcrew.runs.journal import Event
from nightcrew.runs.outcome import Failed, Parked
from nightcrew.runs.session import Session
from nightcrew.units import format_duration

QUICK_RETRIES = 20.0  # a longer outage is spent parked
LONGEST_OUTAGE = 86400.0


async def work(session: Session, alias: str) -> str:
    try:
        target = hosts.target(session.home, alias, session.spec.workdir, session.spec.persona)
        session.spec = hosts.cut_to_caps(session.spec, target.host).but(host=alias)
        async with asyncio.timeout(session.spec.timeout - session.run.time_used):
            return await _through_outages(session, target)
    except TimeoutError:
        raise Failed("timeout", f"The job reached its time limit of {format_duration(session.spec.timeout)}.") from None
    except (RefusedError, RemoteError) as error:
        nothing_runs = {"over": True} if error.code == "remote_refused" else {}
        session.journal.add("note", text=f"It failed: {error.code}.", facts={"error_code": error.code} | nothing_runs)
        raise error if isinstance(error, RemoteError) else Failed("backend", str(error)) from None


async def _through_outages(session: Session, target: Target) -> str:
    journal, record = session.journal, Record(session)
    if not record.in_flight:
        key = facts(journal.events).get("key") or os.urandom(16).hex()  # a run's id may be another controller's too
        found = await probe(session.home, target)
        journal.add("note", text=f"{target.alias} has {found['agent']}.", facts=found | {"key": key})
    drive = nightcrew.work if facts(journal.events)["agent"] == "nightcrew" else hermes.work
    while True:
        try:
            return await drive(session, target)
        except LinkError as error:
            if not record.in_flight:
                raise
            if not (since := facts(journal.turn()).get("down_since")):
                journal.note(f"Trying again. {error.error}", facts={"down_since": (since := time.time())})
            if (down_for := time.time() - since) > LONGEST_OUTAGE:
                raise
            if down_for > QUICK_RETRIES:
                again = time.time() + min(down_for / 2, 300)
                raise Parked(f"The job may be going on, out of reach. {error.error}", again, "backend") from None
            await asyncio.sleep(0.2 + down_for / 2)
            session.checkpoint()


async def stop(session: Session, *, final: bool) -> None:
    """End what may still be running there. Another nightcrew is left to its work unless the run is over."""
    home, journal, run_id = session.home, session.journal, session.run.id
    turn, place = facts(journal.turn()), slots.placement(home, run_id)
    if turn.get("sent") is False:  # it was cut off, and nothing runs there until a person resumes it
        slots.free(home, run_id)
    if not place or not turn.get("sent") or turn.get("over"):
        return
    if final:
        if warning := await end_there(home, run_id, place["host"], journal.events):
            journal.add("note", text=warning)
    elif facts(journal.events)["agent"] == "hermes":
        with suppress(RefusedError, RemoteError):  # its watchdog ends it, and so does the next attempt
            await hermes.stop(home, hosts.target(home, place["host"]), journal.events)
    elif (task := asyncio.current_task()) and task.cancelling():
        journal.add("note", text=f"{place['host']} carries on. `nightcrew remote cancel {run_id}` ends the work.")


async def end_there(home: Home, run_id: str, alias: str, events: Sequence[Event]) -> str | None:
    """End the work of the turn that `events` stop in. Returns a warning if it may be going on."""
    end = hermes.stop if facts(events)["agent"] == "hermes" else nightcrew.stop
    warning = None
    try:
        await end(home, hosts.target(home, alias), events)
    except (RefusedError, RemoteError) as error:
        why = error.error if isinstance(error, RemoteError) else error
        warning = f"The work on {alias} could not be stopped, and may go on until its time limit. {why}"
        warning = f"{warning.rstrip('.')}. `nightcrew remote cancel {run_id}` tries again."
    with home.db.write():
        slots.change(home, run_id, warning=warning)
    return warning
