"""`approvals`."""

from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.asking import chosen, this_user
from nightcrew.cli.common import (
    Json,
    Limit,
    print_fields,
    print_json,
    print_table,
    say,
    short_time,
    tell,
    text_or_stdin,
)
from nightcrew.home import Home
from nightcrew.policy import approvals, grants, notices
from nightcrew.policy.approvals import Approval
from nightcrew.runs import dispatch, records
from nightcrew.text import one_line, visible
from nightcrew.units import format_time

app = typer.Typer()
Id = Annotated[str, typer.Argument(metavar="ID", help="An id, or the start of one.")]


@app.command("list")
def list_approvals(
    settled: Annotated[bool, typer.Option("--all", help="Also those that are settled, newest first.")] = False,
    limit: Limit = 10_000,
    json: Json = False,
) -> None:
    """List the calls and questions that wait, oldest first."""
    home = open_home()
    approvals.expire_overdue(home)
    found = approvals.newest(home, limit=limit) if settled else approvals.pending(home)[:limit]
    entries = [approvals.describe(home, approval) for approval in found]
    if json:
        return print_json(entries)
    rows = [
        (e["id"][:8], e["tool"], e["client_id"], e["job"], short_time(e["enqueued_at"]), e["state"], e["summary"])
        for e in entries
    ]
    print_table(("id", "tool", "agent", "job", "time", "status", "summary"), rows, "Nothing waits for you.")


@app.command()
def show(approval_id: Id, json: Json = False) -> None:
    """Show the whole call, with control characters made visible."""
    home = open_home()
    approval = approvals.expire(home, approvals.find(home, approval_id), wake=True)
    if json:
        return print_json(approvals.describe(home, approval))
    times = {name: getattr(approval, f"{name}_at") for name in ("enqueued", "expires", "decided")}
    fields = (
        {"id": approval.id, "status": approval.state, "tool": approval.tool, "why": approval.why}
        | {"run": approval.run_id, "job": approval.job, "agent": approval.client_id, "persona": approval.persona}
        | {name: moment and format_time(moment, home.zone) for name, moment in times.items()}
        | {"decided by": approval.decided_by, "result": approval.result, "error": approval.error}
    )
    if approval.state == "pending" and not approval.is_question:
        fields |= {"--always": approval.scope(), "--pattern": approval.scope(True) if approval.patterns else None}
    print_fields({name: visible(value or "") for name, value in fields.items()})
    say(f"\n{notices.call_in_full(approval)}")


@app.command()
def approve(
    approval_id: Id,
    always: Annotated[bool, typer.Option("--always", help="Do not ask again for this call, until revoked.")] = False,
    pattern: Annotated[bool, typer.Option("--pattern", help="The same, for the pattern that `show` offers.")] = False,
    json: Json = False,
) -> None:
    """Run the call, once, and let its run go on."""
    home = open_home()
    approval = approvals.approve(home, approval_id, by=this_user(), always=always, pattern=pattern)
    _print(home, approval, "Approved", json)
    if always or pattern:
        tell(f"Granted from now on: {approval.scope(pattern)}. See `nightcrew approvals grants`.")


@app.command()
def deny(
    approval_id: Id,
    why: Annotated[str | None, typer.Argument(metavar="[REASON]", help="The model reads it.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="The same, as an option.")] = None,
    json: Json = False,
) -> None:
    """Refuse the call. Its run goes on without it."""
    home = open_home()
    _print(home, approvals.deny(home, approval_id, reason or why, by=this_user()), "Denied", json)


@app.command()
def answer(
    approval_id: Id,
    text: Annotated[str, typer.Argument(help="The answer, an option's number, or - to read it from stdin.")],
    json: Json = False,
) -> None:
    """Answer an agent's question."""
    home = open_home()
    text = chosen(approvals.find(home, approval_id), text_or_stdin(text))
    _print(home, approvals.answer(home, approval_id, text, by=this_user()), "Answered", json)


def _print(home: Home, approval: Approval, verb: str, json: bool) -> None:
    if json:
        return print_json(approvals.describe(home, approval))
    say(f"{verb}: {approval.tool}({approval.summary})")
    if home.fault and dispatch.needs_a_process(home, records.get(home, approval.root).queue):
        tell(f"The run waits. Mend config.yaml, then run `nightcrew runs resume {approval.root}`.", "yellow")
    else:
        tell(f"The run goes on. Follow it with `nightcrew runs logs --follow {approval.root}`.")


@app.command("grants")
def list_grants(json: Json = False) -> None:
    """List what `approve --always` has granted."""
    found = grants.listed(open_home())
    if json:
        return print_json(found)
    rows = [
        (g["id"][:8], g["persona"], g["job"], g["workdir"], short_time(g["granted_at"]), one_line(g["rule"]))
        for g in found
    ]
    print_table(("id", "persona", "job", "workdir", "time", "call"), rows, "No grants.")


@app.command()
def revoke(grant_id: Id, json: Json = False) -> None:
    """Take a grant back, so that its call asks again."""
    grant = grants.revoke(open_home(), grant_id, by=this_user())
    print_json(grant) if json else say(f"Revoked: {one_line(grant['rule'])}")
