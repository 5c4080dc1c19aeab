"""Driving runs: claim, prepare, work, verify, release, settle."""

import asyncio
import logging
import time
from contextlib import suppress

from sqlalchemy import select

from nightcrew.errors import NightcrewError, StoreError
from nightcrew.home import Home
from nightcrew.runs import lifecycle, owners
from nightcrew.runs.outcome import FINAL, Failed, LostError, Outcome
from nightcrew.runs.records import Run, get
from nightcrew.runs.session import AGENTS, Observer, Session, toolbox
from nightcrew.runs.tables import runs
from nightcrew.store.sharing import in_shared_commit
from nightcrew.units import format_duration

CANCEL_POLL = 0.2
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, home: Home, *, background: bool, observer: Observer | None = None) -> None:
        self.home, self.background, self.observer = home, background, observer or Observer()
        self.draining = False
        self.driving: dict[str, asyncio.Task[str] | None] = {}
        self._watcher: asyncio.Task[None] | None = None

    async def drive(self, run_id: str) -> Run:
        """Work on a run until its turn ends or it parks. Returns at once if another worker has it.

        Cancelling this leaves the run `interrupted`, unless the run itself was cancelled.
        """
        run = await in_shared_commit(self.home.db, lambda: self.claim(run_id))
        return await self.drive_claimed(run) if run else get(self.home, run_id)

    def claim(self, run_id: str) -> Run | None:
        """The first half of `drive`, for a caller that has a transaction to share."""
        return lifecycle.claim(self.home, run_id, background=self.background)

    async def drive_claimed(self, run: Run) -> Run:
        session = Session(self, run)
        self.driving[run.id] = None
        try:
            outcome = Outcome("cancelled") if run.cancel else await self._attempt(session)
            run = await self._settle(session, outcome)
        except (LostError, StoreError) as error:
            await self._release(session, final=False)
            if isinstance(error, StoreError):
                raise
            log.warning("Run %s has moved to another worker.", run.id)
            run = get(self.home, run.id)
        finally:
            del self.driving[run.id]
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        return run

    async def _attempt(self, session: Session) -> Outcome:
        run = session.run
        work = self.driving[run.id] = asyncio.create_task(self._work(session))
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch_for_cancels())
        try:
            return Outcome("succeeded", output=await work)
        except Outcome as outcome:
            return outcome
        except asyncio.CancelledError:
            return Outcome("cancelled" if get(self.home, run.id).cancel else "interrupted", wake_at=self._go_on_at())
        except (LostError, StoreError):
            raise
        except NightcrewError as error:
            return Failed("agent", str(error))
        except Exception as error:
            log.exception("Run %s met a fault in nightcrew.", run.id)
            return Failed("agent", f"Internal error: {error!r}")
        finally:
            self.driving[run.id] = None

    async def _work(self, session: Session) -> str:
        if lifecycle.is_foreign(self.home, session.spec):
            with session.journal.transaction():
                session.spec = lifecycle.naturalise(self.home, session.run)
        limit = session.spec.timeout
        try:
            async with asyncio.timeout(limit - session.run.time_used) as clock:
                session.offer(*toolbox(self.home, session.spec).values())
                for feature in self.home.features:
                    await feature.prepare(session)
                output = await (session.agent or AGENTS.load(session.spec.agent))(session)
                for feature in self.home.features:
                    await feature.verify(session, output)
                return output
        except TimeoutError:
            if not clock.expired():
                raise
            raise Failed("timeout", f"The run reached its time limit of {format_duration(limit)}.") from None

    async def _settle(self, session: Session, outcome: Outcome) -> Run:
        final = outcome.status in FINAL
        if self.home.db.shared and get(self.home, session.run.id).epoch != session.run.epoch:
            raise LostError  # before the clean-up, which would end the new owner's commands
        await self._release(session, final)
        if outcome.output is None:
            outcome.output = session.journal.last_text()
        if outcome.status == "queued":
            outcome.wake_at = outcome.wake_at or time.time()

        def write_the_end() -> Run:
            if final:
                session.journal.add("end", **lifecycle.ending(outcome))
            session.journal.commit()
            return lifecycle.settle(self.home, session.run.id, outcome)

        run = await in_shared_commit(self.home.db, write_the_end)
        log.info("Run %s%s: %s. %s", run.id, f" of {run.job}" if run.job else "", run.status, run.error or "")
        return run

    async def _release(self, session: Session, final: bool) -> None:
        for feature in reversed(self.home.features):
            try:
                await feature.release(session, final)
            except (NightcrewError, Outcome) as error:
                session.journal.add("note", text=f"Cleaning up failed: {getattr(error, 'error', error)}")

    def _go_on_at(self) -> float | None:
        return time.time() if self.background else None

    async def _watch_for_cancels(self) -> None:
        """Stop the runs that were cancelled or have moved. One query serves all, and none is made while idle."""
        still_wanted = select(runs.c.id).where(runs.c.owner == owners.me(self.home), ~runs.c.cancel)
        while self.driving:
            await asyncio.sleep(CANCEL_POLL)
            with suppress(StoreError):
                for run_id in self.driving.keys() - self.home.db.values(still_wanted):
                    if (work := self.driving[run_id]) and not work.cancelling():
                        work.cancel()
