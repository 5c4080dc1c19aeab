"""The tools with which an agent manages jobs."""

from typing import Any

from nightcrew.jobs import agent_jobs
from nightcrew.runs.session import Caller
from nightcrew.runs.tools import tool


@tool("database")
def cron_create(caller: Caller, schedule: str, prompt: str, name: str | None = None, output: str | None = None) -> Any:
    """Schedule a prompt for later. `schedule`: cron (six fields: seconds first), 'every 2h', 'in 10m' or
    'at 2027-03-01 14:00'. `output`: notify:NAME."""
    work = caller.delegated(prompt).but(output=caller.spec.output)
    conversation = caller.id if caller.spec.chat else None
    return agent_jobs.create(caller.home, work, schedule, name, output, conversation=conversation)


@tool("read")
async def cron_list(caller: Caller) -> Any:
    """List jobs, with last status, cost and next time."""
    return {"jobs": agent_jobs.listing(caller.home)}


@tool("database")
def cron_update(
    caller: Caller, id: str, schedule: str | None = None, prompt: str | None = None, paused: bool | None = None
) -> Any:
    """Change or pause a job."""
    return agent_jobs.update(caller, id, schedule, prompt, paused)


@tool("database")
def cron_delete(caller: Caller, id: str) -> str:
    """Delete a job, by id or name."""
    return agent_jobs.delete(caller, id)


TOOLS = (cron_create, cron_list, cron_update, cron_delete)
