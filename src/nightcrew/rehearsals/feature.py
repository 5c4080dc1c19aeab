import asyncio
import shutil
import time
from typing import TYPE_CHECKING, Any

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.policy.gate import StandIn
from nightcrew.runs import records
from nightcrew.runs.executors import BuiltIn, Script
from nightcrew.runs.feature import Feature
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

if TYPE_CHECKING:
    from nightcrew.rehearsals.stage import Stage

SWEEP_EVERY = 600.0
KEPT_FOR = 86400.0  # the copy of an interrupted rehearsal, in case it is resumed
INSTRUCTIONS = (
    "This run is a rehearsal. Work as you really would. Commands and edits act on a throwaway copy of the workdir, "
    "with no network. Other calls that change something are recorded, and not done."
)


class Rehearsals(Feature):
    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        if spec.rehearse and not isinstance(spec.executor, BuiltIn | Script):
            raise UsageError("A run with --agent or --host cannot be rehearsed, since it works beyond the walls.")
        return spec

    async def prepare(self, session: Session) -> None:
        if session.spec.rehearse:
            stage = _stage(session)
            session.instructions.append(INSTRUCTIONS)
            session.around_calls.append(stage.around_script)
            await stage.open()

    async def verify(self, session: Session, output: str) -> None:
        if session.spec.rehearse:
            await _stage(session).before_check()

    async def release(self, session: Session, final: bool) -> None:
        if final and session.spec.rehearse and session.run.root == session.run.id:
            await _stage(session).close()

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        for run_id, run in described.items():
            if "rehearsal" in run:
                from nightcrew.rehearsals.findings import findings

                run["rehearsal"] = findings(home, records.get(home, run_id))

    async def serve(self, home: Home) -> None:
        """Remove the copies that no run will come back to."""
        while True:
            for folder in home.path.glob("rehearsals/*"):
                open_ = (runs.c.id == folder.name, runs.c.finished_at.is_(None), runs.c.status != "interrupted")
                if not records.newest(home, *open_) and folder.stat().st_mtime < time.time() - KEPT_FOR:
                    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            await asyncio.sleep(SWEEP_EVERY)


def _stage(session: Session) -> "Stage":
    from nightcrew.rehearsals.stage import Stage

    return session.keep(StandIn, lambda: Stage(session))
