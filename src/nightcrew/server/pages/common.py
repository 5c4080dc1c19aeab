from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from sqlalchemy import func, select

from nightcrew.home import Home
from nightcrew.policy import personas
from nightcrew.policy.approvals import approvals
from nightcrew.server.render import html

PAGE = 50


def page(request: Request, template: str, /, **values: Any) -> HTMLResponse:
    """A page for one who is signed in."""
    waiting = request.app.state.home.db.value(select(func.count()).where(approvals.c.state == "pending"))
    return html(request, template, waiting=waiting, **values)


def choices(home: Home) -> dict[str, list[str]]:
    """What a form offers for the run options."""
    return {"persona": personas.ids(home), "model": list(home.config.models)}
