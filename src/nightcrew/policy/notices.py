"""Telling `approvals.notify` that a run waits."""

import logging
import re
import time

from sqlalchemy import func, select

from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message, is_heard, kind_of
from nightcrew.delivery.routes import Route, resolve_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.policy.approvals import Approval, approvals
from nightcrew.runs import records
from nightcrew.runs.origins import BatchItem
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.runs.tools import as_text
from nightcrew.text import clip, code, one_line, visible
from nightcrew.units import format_time

CALL_SHARE = 1200
MOST_BUTTONS = 8
MOST_OF_A_BATCH = 5
log = logging.getLogger(__name__)


def tell(home: Home, approval: Approval) -> None:
    """Queue the notice of a pending entry, once."""
    if approval.told_at or approval.state != "pending":
        return
    run = records.get(home, approval.root)
    if not (routes := _routes(home, run)) or (room := _room(home, run)) <= 0:
        return
    more = "\n\nMore of its batch may wait, with no notice: see `nightcrew approvals list`." if room == 1 else ""
    title = f"{approval.job or 'A run'} {'has a question' if approval.is_question else 'needs approval'}"
    facts = {"run_id": approval.run_id, "job": approval.job, "status": "waiting", "approval_id": approval.id}
    with home.db.write():
        for route in routes:
            buttons = _buttons(home, approval, route)
            message = Message(approval.id, title, _text(home, approval) + more, approval.enqueued_at, facts, buttons)
            outbox.post(home, [route], message, kind="approval", run_id=approval.root)
        home.db.execute(approvals.update().where(approvals.c.id == approval.id).values(told_at=time.time()))


def notify_routes(home: Home) -> list[Route]:
    try:
        return resolve_routes(home.config.approvals.notify or "", RunSpec(cwd=str(home.path)))
    except UsageError as error:  # the run must go on, and `doctor` reports this
        log.warning("approvals.notify: %s", error)
        return []


def _room(home: Home, run: Run) -> int:
    """For more notices. A batch whose every item asks must not send a thousand."""
    if not isinstance(origin := run.spec.origin, BatchItem):
        return MOST_OF_A_BATCH
    of_batch = (runs.c.id == approvals.c.root, runs.c.spec["origin"]["batch"].as_string() == origin.batch)
    told = select(func.count()).where(approvals.c.state == "pending", approvals.c.told_at.is_not(None), *of_batch)
    return MOST_OF_A_BATCH - int(home.db.value(told))


def _routes(home: Home, run: Run) -> list[Route]:
    """Someone who is talking to the run from a chat is asked there, and not a second time on the same channel."""
    routes = notify_routes(home)
    if (run.job or (run.is_chat and run.background)) and not routes:  # else a job or a chat's task just falls silent
        routes = [route for route in resolve_routes(run.spec.output, run.spec) if route.kind == "notify"]
    if run.reply_to:
        chat = Route.of(run.reply_to)
        return [chat, *(route for route in routes if route.address != chat.channel[0])]
    return routes


def call_in_full(approval: Approval) -> str:
    """Every argument, with nothing in it that could hide a part or pose as another argument."""
    return "\n".join(
        f"{one_line(name)}: " + visible(as_text(value)).replace("\n", "\n  | ") for name, value in approval.args.items()
    )


def _text(home: Home, approval: Approval) -> str:
    call, short_id = clip(call_in_full(approval), CALL_SHARE), approval.id[:8]
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", call)), default=0))
    command = f"answer {short_id} TEXT" if approval.is_question else f"approve {short_id}"
    whose = f" of the job `{approval.job}`" if approval.job else ""
    why = f"Why: {code(approval.why.replace('`', ''), 500)}\n\n" if approval.why else ""
    return (
        f"Run {approval.root[:8]}{whose} waits on `{approval.tool}` "
        f"until {format_time(approval.expires_at, home.zone)}.\n\n"
        f"{fence}\n{call}\n{fence}\n\n{why}{_scopes(approval)}"
        f"`nightcrew approvals {command}`, or `deny`; `show` gives all of it."
    )


def _scopes(approval: Approval) -> str:
    """What the buttons that outlast this call would grant."""
    scopes = {} if approval.is_question else {"Always": approval.scope()}
    scopes |= {"Pattern": approval.scope(pattern=True)} if approval.patterns else {}
    return "".join(f"{label} allows {code(scope, 400)}\n\n" for label, scope in scopes.items())


def _buttons(home: Home, approval: Approval, route: Route) -> list[dict[str, str]]:
    known = route.kind == "notify" and route.channel[0] in home.config.channels
    if known and kind_of(home, route) in ("slack", "discord", "email") and not is_heard(home, route):
        return [{"label": "Open", "url": f"{home.url}/approvals/{approval.id}"}]
    if approval.is_question:
        options = enumerate(approval.options[:MOST_BUTTONS])
        return [{"label": one_line(option, 40), "data": f"answer:{approval.id}:{index}"} for index, option in options]
    verbs = ("approve", "always", *(["pattern"] if approval.patterns else []), "deny")
    return [{"label": verb.title(), "data": f"{verb}:{approval.id}"} for verb in verbs]
