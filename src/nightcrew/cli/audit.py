"""`audit`."""

from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, Limit, print_json, print_table, say, short_time
from nightcrew.errors import unknown
from nightcrew.policy import audit
from nightcrew.runs.tools import first_argument
from nightcrew.text import one_line

app = typer.Typer()


@app.command("list")
def list_rows(
    run: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's.")] = None,
    outcome: Annotated[str | None, typer.Option(help=f"One of {', '.join(audit.OUTCOMES)}.")] = None,
    search: Annotated[str, typer.Option(metavar="WORDS", help="Only rows that hold them all.")] = "",
    before: Annotated[int | None, typer.Option(metavar="ROW", min=1, max=10**15, help="Only older rows.")] = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List tool calls and decisions, newest first."""
    if outcome and outcome not in audit.OUTCOMES:
        raise unknown("outcome", outcome, audit.OUTCOMES)
    home = open_home()
    run_id = run and home.db.complete(audit.audit.c.run_id, run, "run in the audit trail")
    found = audit.newest(home, limit, words=search, before=before, run_id=run_id, tool=tool, outcome=outcome)
    if json:
        return print_json(found)
    rows = [
        (
            row["id"],
            short_time(row["timestamp"]),
            row["run_id"] and row["run_id"][:8],
            row["client_id"],
            "yes" if row["gated"] else "no",
            row["outcome"] + (f" by {row['decided_by']}" if row["decided_by"] else ""),
            f"{row['tool']}({one_line(first_argument(row['args']))})",
        )
        for row in found
    ]
    print_table(("row", "time", "run", "agent", "gated", "outcome", "call"), rows, "No tool has been called.")


@app.command()
def verify(
    head: Annotated[str | None, typer.Option(metavar="HASH", help="The head that an earlier check printed.")] = None,
    json: Json = False,
) -> None:
    """Check the hash chain, and name the first row that was altered or removed."""
    found = audit.verify(open_home(), head)
    intact = f"The audit trail is intact. Rows: {found['rows']:,}. Head: {found['head'] or 'none'}"
    print_json(found) if json else say(found["error"] or intact)
    raise typer.Exit(0 if found["ok"] else 1)
