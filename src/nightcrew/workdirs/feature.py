import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nightcrew.backends.base import backend_class
from nightcrew.home import Home
from nightcrew.policy.acts import SHELL
from nightcrew.policy.decision import line_changes
from nightcrew.runs.entries import FilesChanged, Intent, ModelReply, NotRecorded, ToolResult, every, last
from nightcrew.runs.feature import ON_THIS_MACHINE, Feature
from nightcrew.runs.records import Run
from nightcrew.runs.session import Call, Session
from nightcrew.runs.spec import RunSpec
from nightcrew.workdirs import git, holds

if TYPE_CHECKING:
    from nightcrew.workdirs.recording import Recorder

PRUNE_EVERY = 600.0


class Workdirs(Feature):
    executors = ON_THIS_MACHINE

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        if spec.worktree:
            from nightcrew.workdirs import worktrees

            worktrees.check(local_workdir(home, spec))
        return spec

    async def prepare(self, session: Session) -> None:
        if session.spec.rehearse:
            return
        if session.spec.worktree and (workdir := local_workdir(session.home, session.spec)):
            from nightcrew.workdirs import worktrees

            await worktrees.enter(session, workdir)
        if session.resumed:
            _note_a_cut(session)
        session.around_calls.append(_around)

    async def release(self, session: Session, final: bool) -> None:
        if recorder := cast("Recorder | None", session.kept.pop(Workdirs, None)):
            await asyncio.to_thread(recorder.close)
        if final and session.run.spec.worktree:
            from nightcrew.workdirs import worktrees

            await worktrees.leave(session)

    def turn_ended(self, home: Home, run: Run) -> None:
        if run.started_at:
            holds.release(home, run)

    async def serve(self, home: Home) -> None:
        while True:
            if (home.path / "checkpoints").exists():
                from nightcrew.workdirs import pruning

                await asyncio.to_thread(pruning.prune, home)
            await asyncio.sleep(PRUNE_EVERY)


def local_workdir(home: Home, spec: RunSpec) -> Path | None:
    spec = spec.but(backend=spec.backend or home.config.execution.backend)
    return backend_class(spec).local_workdir(home, spec)


def changes_something(call: Call) -> bool:
    if call.name == SHELL:
        return line_changes(call.args["command"])
    tool = call.session.tools.get(call.name)
    return tool is None or tool.effect == "write"


def _note_a_cut(session: Session) -> None:
    """Note a call that a crash cut short. Its changes cannot be told from those that others made since."""
    turn = session.journal.turn()
    intent, ended = last(Intent, turn), {result.key for result in every(ToolResult, turn)}
    if not intent or intent.key in ended or last(FilesChanged, session.journal.entries[intent.seq :]):
        return
    name = next((one.name for reply in every(ModelReply, turn) for one in reply.calls if one.key == intent.key), "")
    if name not in session.tools or session.tools[name].effect == "write":
        from nightcrew.workdirs.changes import CUT_OFF

        session.journal.add(NotRecorded(CUT_OFF))


@asynccontextmanager
async def _around(call: Call) -> AsyncIterator[None]:
    session = call.session
    if not changes_something(call) or (workdir := local_workdir(session.home, session.spec)) is None:
        yield
        return
    from nightcrew.workdirs.recording import Recorder

    if Workdirs not in session.kept:
        workdir = workdir.resolve()
        if not session.spec.share_workdir and (top := git.top_of(workdir)):
            await holds.take(session, top)
    async with session.keep(Workdirs, lambda: Recorder(session, workdir)).around(call):
        yield
