"""The one place where runs are driven: claim, prepare, execute, verify, release, settle.

The same runner works in a daemon's worker, a typed command and a detached process. Only its scope differs.
"""

import asyncio
import logging
import time
from contextlib import AsyncExitStack, suppress

from sqlalchemy import bindparam, select

from nightcrew.errors import NightcrewError, StoreError
from nightcrew.runs import lifecycle, owners
from nightcrew.runs.entries import Note
from nightcrew.runs.feature import features, toolbox
from nightcrew.runs.follow import publish_drafts
from nightcrew.runs.outcome import FINAL, Failed, LostError, Outcome
from nightcrew.runs.records import Run, get
from nightcrew.runs.scope import Scope
from nightcrew.runs.session import Session, agent_for
from nightcrew.runs.tables import runs
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.units import format_duration
from nightcrew.wakeup import sleep_until

MONITOR_EVERY = 0.1
DATABASE_PAUSE = 2.0

log = logging.getLogger(__name__)

_STILL_WANTED = select(runs.c.id).where(runs.c.owner == bindparam("me"), ~runs.c.cancel)


class Runner:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.home = scope, scope.home
        self._busy: dict[str, asyncio.Task[Run | None]] = {}  # by run id, without subagents
        self._working: dict[Session, asyncio.Task[str]] = {}
        self._monitor: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Work until the scope is empty or drained. Cancelling this leaves the runs in flight `interrupted`."""
        async with AsyncExitStack() as stack:
            for feature in features(self.home):
                await stack.enter_async_context(feature.beside(self.scope))
            await stack.enter_async_context(self.scope.opened())
            stack.push_async_callback(self._interrupt_all)
            with self.home.wakeup.listening() as woken:
                while (again := await self._look(woken)) is not None or self._busy:
                    await sleep_until(again, woken)

    async def _look(self, woken: asyncio.Event) -> float | None:
        """Start the runs that are due, and return when to look again."""
        try:
            for run_id in [run_id for run_id, task in self._busy.items() if task.done()]:
                self.scope.stopped(run_id, self._busy.pop(run_id).result())
            if self.scope.draining:
                return None
            for run_id in self.scope.due(self._busy.keys()):
                self._busy[run_id] = asyncio.create_task(self._take(run_id))
                self._busy[run_id].add_done_callback(lambda _: woken.set())
                await asyncio.sleep(0)  # runs that start together stay in step, so each request would wait for the last
            return self.scope.next_look(self._busy.keys())
        except StoreError as error:
            if not self.scope.background:
                raise
            log.error("%s", error)
            return time.time() + DATABASE_PAUSE

    async def _interrupt_all(self) -> None:
        for task in self._busy.values():
            task.cancel()
        await asyncio.gather(*self._busy.values(), return_exceptions=True)

    async def _take(self, run_id: str) -> Run | None:
        """If the database fails under a run that nobody watches, queue the run again once the database works."""
        again = False

        def claim() -> Run | None:
            if again:  # in one transaction, so that no other worker comes between and pays for a reply that is here
                self._interrupt(run_id)
            return self._claim(run_id, only_if_due=self.scope.background) if self.scope.before_claim(run_id) else None

        while True:
            try:
                run = await in_shared_commit(self.home.db, claim)
                return run and await self._drive(run)
            except asyncio.CancelledError:  # perhaps just after the claim's commit
                self._give_back(run_id)
                raise
            except Exception as error:
                if not self.scope.background:
                    if isinstance(error, StoreError):
                        raise
                    self.scope.failed(run_id, error)
                    return None
                log.error("Run %s stopped: %s", run_id, error, exc_info=not isinstance(error, NightcrewError))
            again = any(feature.has_unstored(run_id) for feature in features(self.home))
            await asyncio.sleep(DATABASE_PAUSE)
            while not (again or self.scope.draining or self._give_back(run_id)):
                await asyncio.sleep(DATABASE_PAUSE)
            if not again or self.scope.draining:
                return None

    def _give_back(self, run_id: str) -> bool:
        with suppress(StoreError):
            self._interrupt(run_id)
            return True
        return False

    def _interrupt(self, run_id: str) -> None:
        lifecycle.interrupt(self.home, (runs.c.root == run_id) & (runs.c.owner == owners.me(self.home)))

    def _claim(self, run_id: str, *, only_if_due: bool = False) -> Run | None:
        return lifecycle.claim(self.home, run_id, background=self.scope.background, only_if_due=only_if_due)

    async def _drive_subagent(self, run_id: str) -> Run:
        """Subagents are driven at once, so that a parent never waits on a queue that it is blocking."""
        run = await in_shared_commit(self.home.db, lambda: self._claim(run_id))
        return await self._drive(run) if run else get(self.home, run_id)

    async def _drive(self, run: Run) -> Run:
        """Work on a claimed run until its turn ends or it parks."""
        session = Session(self.scope, run, self._drive_subagent)
        try:
            outcome = Outcome("cancelled") if run.cancel else await self._attempt(session)
            run = await self._settle(session, outcome)
        except (LostError, StoreError) as error:
            await self._release(session, final=False)
            if isinstance(error, StoreError):
                raise
            log.warning("Run %s has moved to another worker.", run.id)
            run = get(self.home, run.id)
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        return run

    async def _attempt(self, session: Session) -> Outcome:
        """The work is a task of its own, so that it can be cancelled and still be cleaned up after."""
        run = session.run
        work = self._working[session] = asyncio.create_task(self._work(session))
        if self._monitor is None or self._monitor.done():
            self._monitor = asyncio.create_task(self._keep_monitoring())
        try:
            return Outcome("succeeded", output=await work)
        except Outcome as outcome:
            return outcome
        except asyncio.CancelledError:
            wake_at = time.time() if self.scope.background else None
            return Outcome("cancelled" if get(self.home, run.id).cancel else "interrupted", wake_at=wake_at)
        except (LostError, StoreError):
            raise
        except NightcrewError as error:
            return Failed("agent", str(error))
        except Exception as error:
            log.exception("Run %s met a fault in nightcrew.", run.id)
            return Failed("agent", f"Internal error: {error!r}")
        finally:
            del self._working[session]

    async def _work(self, session: Session) -> str:
        if lifecycle.is_foreign(self.home, session.spec):
            with session.journal.transaction():
                session.spec = lifecycle.admit_here(self.home, session.run)
        limit = session.spec.timeout
        try:
            async with asyncio.timeout(limit - session.run.time_used) as clock:
                session.offer(*toolbox(self.home, session.spec).values())
                for feature in features(self.home, session.executor):
                    await feature.prepare(session)
                output = await agent_for(session.executor)(session)
                for feature in features(self.home, session.executor):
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
                session.journal.add(lifecycle.turn_end(outcome))
            session.journal.commit()
            return lifecycle.settle(self.home, session.run.id, outcome)

        run = await in_shared_commit(self.home.db, write_the_end)
        log.info("Run %s%s: %s. %s", run.id, f" of {run.job}" if run.job else "", run.status, run.error or "")
        return run

    async def _release(self, session: Session, final: bool) -> None:
        for feature in reversed(features(self.home, session.executor)):
            try:
                await feature.release(session, final)
            except (NightcrewError, Outcome) as error:
                session.journal.add(Note(f"Cleaning up failed: {getattr(error, 'error', error)}"))
            except LostError:
                raise
            except Exception as error:  # or the run would never end, and be taken up again and again
                log.exception("Cleaning up after run %s met a fault in nightcrew.", session.run.id)
                session.journal.add(Note(f"Cleaning up failed: {error!r}"))

    async def _keep_monitoring(self) -> None:
        """Stop the runs that were cancelled or have moved, and show followers the replies in progress."""
        while self._working:
            await asyncio.sleep(MONITOR_EVERY)
            with suppress(StoreError):
                wanted = set(self.home.db.values(_STILL_WANTED, {"me": owners.me(self.home)}))
                for session, work in self._working.items():
                    if session.run.id not in wanted and not work.cancelling():
                        work.cancel()
                await publish_drafts(self.home, {session.run.id: session.journal for session in self._working})
