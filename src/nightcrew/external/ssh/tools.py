"""The four tools for remote tasks. A caller sees only the jobs that it delegated."""

from typing import Any

from nightcrew.config.fields import Timeout
from nightcrew.external.ssh import jobs
from nightcrew.external.ssh.errors import RefusedError
from nightcrew.runs.origins import Parent
from nightcrew.runs.session import Caller
from nightcrew.runs.tools import ToolError, as_text, tool

RESULT_PATIENCE = 300.0


@tool("database")
def remote_delegate_task(
    caller: Caller,
    goal: str,
    host: str | None = None,
    workspace: str | None = None,
    context: str | None = None,
    profile: str | None = None,
    max_turns: int | None = None,
    timeout: Timeout | None = None,
) -> Any:
    """Hand a whole task to the agent on another machine. Returns a job_id at once."""
    home, task = caller.home, (goal, host, workspace, context, profile, max_turns, timeout)
    if not caller.in_a_run:
        return jobs.delegate(home, *task, creator=caller.id)
    try:
        if jobs.count(home, caller.id) >= (most := home.config.limits.subagents_per_run):
            raise RefusedError("invalid_task", f"This run has delegated {most} jobs, which is the limit.")
        inherited: dict[str, Any] = {
            "origin": Parent(),
            "persona_copy": caller.spec.persona_copy,
            "hops": caller.spec.hops,
        }
        return jobs.delegate(home, *task, key=f"{caller.id} {caller.key}", creator=caller.id, **inherited)
    except RefusedError as error:
        raise ToolError(as_text(error.as_json())) from None


@tool("read")
async def remote_worker_status(caller: Caller, job_id: str) -> Any:
    """A remote job's state and recent activity."""
    return jobs.status(caller.home, job_id, caller.id)


@tool("read")
async def remote_worker_result(caller: Caller, job_id: str) -> Any:
    """A remote job's answer. In a run, waits up to 5 minutes."""
    if not caller.in_a_run:
        return jobs.result(caller.home, job_id, caller.id)
    result = await jobs.wait(caller.home, job_id, caller.id, RESULT_PATIENCE)
    return result | {"logs": result["logs"][-jobs.ACTIVITY_LINES :]}


@tool("resumable")
async def remote_worker_cancel(caller: Caller, job_id: str) -> Any:
    """End a remote job."""
    return await jobs.cancel(caller.home, job_id, caller.id)


TOOLS = (remote_delegate_task, remote_worker_status, remote_worker_result, remote_worker_cancel)
