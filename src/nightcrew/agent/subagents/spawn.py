"""`spawn_subagent`: a child run, driven inside its parent's runner."""

from functools import partial
from typing import Annotated, Any

from pydantic import Field

from nightcrew import documents
from nightcrew.agent.subagents import tree
from nightcrew.backends import shell
from nightcrew.backends.base import backend_of
from nightcrew.backends.routing import for_subagent, workdir_for
from nightcrew.config.fields import Timeout
from nightcrew.documents import SIZE_LIMIT
from nightcrew.errors import unknown
from nightcrew.runs import attachments, blobs, lifecycle, records
from nightcrew.runs.entries import SubagentParked, SubagentStarted
from nightcrew.runs.origins import Parent
from nightcrew.runs.outcome import Parked
from nightcrew.runs.outputs import shorten
from nightcrew.runs.records import Run
from nightcrew.runs.session import Call, Session
from nightcrew.runs.spec import PROMPT_LIMIT, RunSpec
from nightcrew.runs.tables import runs
from nightcrew.runs.tools import ToolError, as_text, tool
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.text import FILE_LIMIT, decode, one_line

CONTEXT_FILES = 100
OUTPUT_LIMIT = 40_000


@tool("resumable")
async def spawn_subagent(
    call: Call,
    prompt: str,
    context_files: list[str] | None = None,
    backend: str | None = None,
    model: str | None = None,
    max_iterations: Annotated[int, Field(ge=1)] = 10,
    timeout: Timeout = 300,
) -> dict[str, Any]:
    """Give a task to a fresh agent that sees only `prompt` and the files. Calls in one turn run in parallel."""
    session = call.session
    child_id = lifecycle.id_for(f"subagent {session.run.id} {call.key}")
    if (child := records.get_or_none(session.home, child_id)) is None:
        spec = _spec(call, prompt, backend, model, max_iterations, timeout)
        texts, others = await _read(session, context_files or [])
        origin = Parent(depth=tree.depth_of(session.spec) + 1, files=texts)
        submit = partial(_submit, session, child_id, spec.but(origin=origin), others)
        child = await in_shared_commit(session.home.db, submit)
    child = await _see_through(session, child)
    result = {"output": shorten(session, child.output or "", OUTPUT_LIMIT), "tool_calls": child.tool_calls}
    result |= {"exit_status": child.status, "run_id": child.id}
    if child.status != "succeeded":
        raise ToolError(as_text(result | {"reason": child.reason, "error": child.error}))
    for file in attachments.of_run(session.home, child.id):
        passed = attachments.pass_on(session, file, f"subagent {child.id}: {file.name}")
        session.remarks.append(f"The subagent's file {passed.name} goes with your result.")
    return result


def _spec(
    call: Call, prompt: str, backend: str | None, model: str | None, max_iterations: int, timeout: float
) -> RunSpec:
    home, parent = call.session.home, call.session.spec
    if len(prompt) > PROMPT_LIMIT:
        raise ToolError(f"The prompt is longer than the limit of {PROMPT_LIMIT:,} characters.")
    if not timeout > 0:
        raise ToolError("`timeout` must be above 0.")
    if model and model != parent.model and model not in home.config.models:
        raise unknown("model", model, home.config.models)
    backend = for_subagent(home, parent, backend)
    return call.caller.delegated(prompt).but(
        backend=backend,
        workdir=workdir_for(home, parent, backend),
        model=model or parent.model,
        max_iterations=min(max_iterations, parent.max_iterations),
        timeout=min(timeout, parent.timeout),
    )


async def _read(session: Session, paths: list[str]) -> tuple[list[str], dict[str, bytes]]:
    """The texts, and the documents. Policy has judged each as a `read_file`, in its decision on the call."""
    files, room, others = [], FILE_LIMIT, dict[str, bytes]()
    if paths and "read_file" not in session.tools:
        raise ToolError("This run may not read files, so it cannot pass any on. Put the text in the prompt.")
    if len(paths) > CONTEXT_FILES:
        raise ToolError(f"That is more than the limit of {CONTEXT_FILES} context files.")
    for path in paths:
        data = await shell.read_large(backend_of(session), path, SIZE_LIMIT - sum(map(len, others.values())))
        if documents.is_document(data, path):
            others[path] = data
            continue
        if (room := room - len(data)) < 0:
            raise ToolError(f"The context files are larger than the limit of {FILE_LIMIT:,} bytes together.")
        files.append(f'<file path="{path}">\n{decode(data, path)}\n</file>')
    return files, others


def _submit(session: Session, child_id: str, spec: RunSpec, files: dict[str, bytes]) -> Run:
    home, parent = session.home, session.run
    with session.journal.transaction():
        if tree.size(home, parent.root) >= (limit := home.config.limits.subagents_per_run):
            raise ToolError(f"This run has had its {limit} subagents (limits.subagents_per_run). Do the rest yourself.")
        session.journal.add(SubagentStarted(f"Subagent {child_id[:8]}: {one_line(spec.prompt, 80)}", child_id))
        spec = spec.but(files=[blobs.store(home, data, path) for path, data in files.items()])
        return lifecycle.submit(home, spec, background=False, id=child_id, parent=parent.id, root=parent.root)


async def _see_through(session: Session, child: Run) -> Run:
    """The child, once it is over. Raises the Outcome that has the parent wait with it."""
    while not child.finished and child.root == session.run.root:
        session.checkpoint()
        child = await drive(session, child)
        if child.status == "waiting":
            session.journal.write(SubagentParked(f"Subagent {child.id[:8]} waits.", child.id))
            raise Parked(f"Subagent {child.id[:8]}: {child.error}", child.wake_at, child.reason)
    return child


async def drive(session: Session, child: Run) -> Run:
    if child.status == "running":
        # Only its parent's owner drives a child, and this commit proves that to be us. So its worker is gone.
        with session.journal.transaction():
            lifecycle.interrupt(session.home, runs.c.id == child.id)
    return await session.drive_subagent(child.id)
