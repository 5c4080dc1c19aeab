"""Personas, budgets and activity, at hal0's paths and in its shapes."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Request

from nightcrew.budget import accounts
from nightcrew.config.settings import Budget
from nightcrew.errors import NotFoundError, UsageError, suggest
from nightcrew.external.agents import service, state
from nightcrew.policy import audit, personas
from nightcrew.runs.spec import BUILT_IN_AGENT
from nightcrew.server.api.common import Here, Json, Limit, routes
from nightcrew.server.errors import RefusalError, coded

router = routes("agents", "/api/agents/{agent}")
_CAPS = {"requestBody": {"required": True, "content": {"application/json": {"schema": Budget.model_json_schema()}}}}


def _agent(home: Here, agent: str) -> str:
    known = [BUILT_IN_AGENT, *([outside.name] if (outside := state.load(home).current) else [])]
    if agent not in known:
        raise RefusalError(404, f"Unknown agent '{agent}'. {suggest(agent, known)}", "agent.unknown")
    return agent


Agent = Annotated[str, Depends(_agent)]


def _persona(home: Here, agent: Agent, id: str) -> str:
    with coded({NotFoundError: "persona.not_found"}):
        return personas.load(home, id).id


Persona = Annotated[str, Depends(_persona)]


async def _caps(request: Request) -> Json:
    with suppress(ValueError, RecursionError):
        body: Any = await request.json()
        if isinstance(body, dict):
            return body
    raise RefusalError(400, 'The body must be a JSON object, such as {"daily_usd": 5}.', "budget.invalid_body")


@router.get("/personas")
def list_personas(home: Here, agent: Agent) -> Json:
    described = (personas.describe(home, persona) for persona in personas.ids(home))
    listed = [{key: entry[key] for key in ("id", "display_name", "summary", "active")} for entry in described]
    return {"agent_id": agent, "active": personas.active_id(home), "personas": listed}


@router.post("/personas/{id}/activate")
def activate_persona(home: Here, agent: Agent, persona: Persona) -> Json:
    previous = personas.activate(home, persona)
    return {"agent_id": agent, "active": persona, "previous": previous, "reloaded": True, "reload_error": None}


@router.get("/personas/{id}/budget")
def show_budget(home: Here, persona: Persona) -> Json:
    return accounts.show(home, persona)


@router.put("/personas/{id}/budget", openapi_extra=_CAPS)
def replace_budget(home: Here, persona: Persona, caps: Annotated[Json, Depends(_caps)]) -> Json:
    """A cap that is left out is cleared."""
    with coded({UsageError: "budget.invalid"}):
        return accounts.replace(home, persona, caps)


@router.get("/activity")
def show_activity(home: Here, agent: Agent, limit: Limit = 50) -> Json:
    """Its rows of the audit trail, newest first."""
    events = audit.newest(home, limit, client_id=agent)
    return {"agent": agent, "events": events, "count": len(events)}


@router.post("/restart")
def restart_agent(home: Here, agent: Agent) -> Json:
    if agent != BUILT_IN_AGENT:
        return service.restart(home, agent)
    detail = "The built-in agent has no process of its own: each run starts it afresh."
    return {"agent_id": agent, "unit": None, "status": "restarted", "detail": detail}
