"""How a rehearsal ends on a terminal."""

from typing import Any

from nightcrew.cli.common import tell
from nightcrew.home import Home
from nightcrew.runs.records import Run
from nightcrew.text import one_line
from nightcrew.units import format_usd
from nightcrew.workdirs import changes

DIFF_LINES = 200


def print_findings(home: Home, run: Run, found: dict[str, Any]) -> None:
    """To stderr, since stdout is the answer's."""
    tell("\nThis was a rehearsal: nothing was sent, saved or changed.", "cyan")
    _section("Would send", [f"{each['target']}: {one_line(each['text'], 200)}" for each in found["would_send"]])
    diff = changes.diff(home, run)["diff"].splitlines() if found["changed_files"] else []
    if len(diff) > DIFF_LINES:
        diff[DIFF_LINES:] = [f"… `nightcrew runs diff {run.id}` shows the rest."]
    _section("Would change", diff)
    asks = [f"{each['tool']}({one_line(each['subject'], 200)}): {each['why']}" for each in found["would_ask"]]
    _section("Would ask", asks)
    _section("Blocked", found["blocked"])
    _section("Would cost", [_cost(found)])
    if options := found["suggested_options"]:
        _section("To run unattended, add", [" ".join(options)])


def _section(title: str, lines: list[str]) -> None:
    tell(f"{title}:" if lines else f"{title}: nothing", "cyan")
    for line in lines:
        tell(f"  {line}", "reset")


def _cost(found: dict[str, Any]) -> str:
    if found["cost_usd"] is None:
        return "Unknown, since the model has no price."
    once = f"{format_usd(found['cost_usd'])} a run"
    if found["monthly_cost_usd"] is None:
        return f"{once}, and {format_usd(found['cost_usd'] * 30)} a month if it ran daily."
    month = format_usd(found["monthly_cost_usd"])
    return f"{once}, and {month} for the {found['runs_a_month']:,} runs of the next 30 days."
