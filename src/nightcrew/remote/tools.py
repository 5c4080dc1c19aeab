"""The model's four tools. It sees only the jobs that its own run delegated."""

from typing import Any

from nightcrew.config.fields import Timeout
from nightcrew.remote import jobs
from nightcrew.remote.faults import RefusedError
from nightcrew.runs.tools import Call, ToolError, as_text, tool

RESULT_PATIENCE = 300.0


@tool("database")
def remote_delegate_task(
    call: Call,
    goal: str,
    host: str | None = None,
    workspace: str | None = None,
    context: str | None = None,
    profile: str | None = None,
    max_turns: int | None = None,
    timeout: Timeout | None = None,
) -> Any:
    """Hand a whole task to the agent on another machine. Returns a job_id at once."""
    home, run_id = call.session.home, call.session.run.id
    notes = call.session.delegated(goal).notes | {"remote": call.session.spec.notes.get("remote", {})}
    try:
        if jobs.count(home, run_id) >= (most := home.config.limits.subagents_per_run):
            raise RefusedError("invalid_task", f"This run has delegated {most} jobs, which is the limit.")
        task = (goal, host, workspace, context, profile, max_turns, timeout)
        return jobs.delegate(home, *task, key=f"{run_id} {call.key}", creator=run_id, notes=notes)
    except RefusedError as error:
        raise ToolError(as_text(error.as_json())) from None


@tool("read")
async def remote_worker_status(call: Call, job_id: str) -> Any:
    """A job's state and recent activity."""
    return jobs.status(call.session.home, job_id, call.session.run.id)


@tool("read")
async def remote_worker_result(call: Call, job_id: str) -> Any:
    """A job's answer. Waits up to 5 minutes."""
    result = await jobs.wait(call.session.home, job_id, call.session.run.id, RESULT_PATIENCE)
    return result | {"logs": result["logs"][-jobs.ACTIVITY_LINES :]}


@tool("resumable")
async def remote_worker_cancel(call: Call, job_id: str) -> Any:
    """End a job."""
    return await jobs.cancel(call.session.home, job_id, call.session.run.id)
