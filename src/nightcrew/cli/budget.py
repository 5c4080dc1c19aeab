"""`budget`."""

from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.budget import accounts, ledger
from nightcrew.budget.caps import NAMES, PER_CALL
from nightcrew.cli.common import Json, print_json, print_table, tell, warn
from nightcrew.config.fields import InvalidError
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.ops import spending
from nightcrew.policy import personas
from nightcrew.units import format_cost, format_usd, parse_since, to_nano

BAR = 20
app = typer.Typer()
Persona = Annotated[str | None, typer.Option(metavar="ID", help="This persona's budget. Default: the one over all.")]


def _cap(what: str, *names: str) -> Any:
    return typer.Option(*names, metavar="USD", help=f"The cap for {what}; `none` removes it.")


@app.command()
def show(persona: Persona = None, json: Json = False) -> None:
    """Draw spend against caps."""
    home = open_home()
    shown = accounts.show(home, persona)
    if json:
        return print_json(shown)
    _draw({persona: shown} | ({} if persona else _of_personas(home)))
    if estimated := sum(usd for whose, usd in ledger.estimates(home).items() if persona in (None, whose)):
        worst = format_cost(to_nano(estimated))
        tell(f"{worst} of the lifetime spend is the worst case of calls whose real cost is unknown.")


@app.command()
def spend(
    by: Annotated[spending.By, typer.Option(help="What to sum by.")] = "job",
    since: Annotated[str, typer.Option(metavar="WHEN", help="A duration, or a time such as 2027-03-01.")] = "30d",
    json: Json = False,
) -> None:
    """Show where the money went. Subagents, retries and pruned runs are counted."""
    home = open_home()
    found = spending.spend(home, by, parse_since(since, home.zone))
    if json:
        return print_json(found)
    rows = [
        (
            row["name"] or "(no job)",
            format_usd(row["known_cost_usd"]) + " + unknown" * (row["cost_usd"] is None),
            row["runs"],
        )
        for row in found
    ]
    print_table(("name", "cost_usd", "runs"), rows, "Nothing was spent in that time.")


@app.command("set")
def set_caps(
    persona: Persona = None,
    daily: Annotated[str | None, _cap("a day", "--daily", "--daily-usd")] = None,
    monthly: Annotated[str | None, _cap("a calendar month", "--monthly", "--monthly-usd")] = None,
    lifetime: Annotated[str | None, _cap("all time", "--lifetime", "--lifetime-usd")] = None,
    per_call: Annotated[str | None, _cap("one model call", "--per-call", "--per-call-max-usd")] = None,
    hard: Annotated[
        bool | None,
        typer.Option("--hard/--soft", "--hard-cap/--no-hard-cap", help="Refuse a call past a cap, or only report it."),
    ] = None,
    json: Json = False,
) -> None:
    """Change the caps that you name. Runs in progress follow at their next model call."""
    typed = {key: usd for key, usd in zip(NAMES, (daily, monthly, lifetime, per_call), strict=True) if usd is not None}
    changes: dict[str, Any] = {key: None if usd.lower() == "none" else usd for key, usd in typed.items()}
    if not (changes := changes | ({} if hard is None else {"hard_cap": hard})):
        raise UsageError("Name a cap to set, as in `nightcrew budget set --daily 5`.")
    try:
        shown = accounts.change(open_home(), persona, changes)
    except InvalidError as error:
        key = str(error.path[0])
        raise UsageError(f"--{NAMES[key]}: '{typed[key]}' is no cap. Write USD like 1000 or 0.25, or `none`.") from None
    print_json(shown) if json else _draw({persona: shown})


def _of_personas(home: Home) -> dict[str | None, dict[str, Any]]:
    """Those that have a cap, or have spent."""
    found: dict[str | None, dict[str, Any]] = {}
    for persona in personas.ids(home):
        try:
            shown = accounts.show(home, persona)
        except UsageError as error:
            warn(str(error))
            continue
        if shown["budget"].keys() & NAMES or shown["spend"]["lifetime_usd"]:
            found[persona] = shown
    return found


def _draw(budgets: dict[str | None, dict[str, Any]]) -> None:
    rows = []
    for persona, shown in budgets.items():
        for key, spent in zip(NAMES, [*shown["spend"].values(), None], strict=True):
            cap = shown["budget"].get(key)
            if cap is not None or key != PER_CALL:
                limit = None if cap is None else format_usd(cap) + ("" if shown["budget"]["hard_cap"] else " soft")
                used = None if spent is None else format_usd(spent)
                rows.append((persona or "(all)", NAMES[key], used, limit, _bar(spent, cap)))
    print_table(("persona", "period", "spent", "cap", "used"), rows)
    if unpriced := next(iter(budgets.values())).get("unpriced_calls"):
        tell(f"Model calls of unknown price, which this leaves out: {unpriced}.", "yellow")


def _bar(spent: float | None, cap: float | None) -> str | None:
    if spent is None or cap is None:
        return None
    share = spent / cap if cap else 1
    return f"{'█' * round(min(share, 1) * BAR):░<{BAR}} {share:.0%}"
