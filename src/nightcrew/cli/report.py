"""`report`."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, say, short_time
from nightcrew.ops import report as morning
from nightcrew.policy.approvals import QUESTION
from nightcrew.runs.owners import enclosing_run
from nightcrew.text import one_line
from nightcrew.units import format_usd, parse_since

LINES = 20


def report(
    since: Annotated[str, typer.Option(metavar="WHEN", help="A duration, or a time such as 2027-03-01 08:00.")] = "24h",
    json: Json = False,
) -> None:
    """What ran, what failed and why, what was not delivered, what waits for you, and what it cost."""
    home = open_home()
    page = morning.report(home, parse_since(since, home.zone), own_run=enclosing_run())
    if json:
        return print_json(page)
    say(f"Since {_minute(page['since'])}: {_counts(page['counts']) or 'nothing ran'}. Cost: {_cost(page)}.")
    if page["active_jobs"] and not page["daemon_running"]:
        say("No daemon is running, so no job fires. Start one with `nightcrew daemon start`.")
    if full_at := page["disk_full_at"]:
        say(f"The disk was full or failing, last at {_minute(full_at)}. Work and paid calls waited until it had room.")
    failed, skipped = ([each for each in page["problems"] if each["status"] == s] for s in ("failed", "skipped"))
    told = {problem["job_id"] for problem in failed}
    earlier = (f"{job['name']}: {job['last_error']}" for job in page["failing"] if job["id"] not in told)
    asking = {approval["root"] for approval in page["approvals"]}
    held_up = [run for run in page["waiting"] if run["id"] not in asking] + page["stalled"]
    needs_you = [
        _section("Waiting for you", map(_approval, page["approvals"]), "approvals approve|deny|answer ID"),
        _section("Failed", map(_problem, failed), "runs logs ID"),
        _section("Failed earlier", earlier, "cron history NAME"),
        _section("Set aside", map(_item, page["set_aside"]), "cron items NAME --retry"),
        _section("Not delivered", map(_delivery, page["undelivered"]), "deliveries retry|dismiss ID"),
        _section("Held up", map(_open_run, held_up), "runs resume ID"),
        _section("Blocked cards", (f"{card['id']} {card['title']}" for card in page["blocked"]), "board show ID"),
        _section("To review", (f"{card['id']} {card['title']}" for card in page["review"]), "board show ID"),
        _section("Did not run", map(_problem, skipped), "cron history"),
    ]
    _section("Ran", map(_job, page["jobs"]), "runs list")
    if not any(needs_you) and not full_at:
        say("\nNothing failed, and nothing waits for you.")


def _section(title: str, entries: Iterable[str], command: str) -> bool:
    if lines := list(entries):
        say(f"\n{title} (nightcrew {command})")
        for line in lines[:LINES]:
            say(f"  {one_line(line, 240)}")
        if len(lines) > LINES:
            say("  … and more, which --json lists.")
    return bool(lines)


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def _cost(page: dict[str, Any]) -> str:
    known = format_usd(page["known_cost_usd"])
    return f"{known}, and calls whose price is unknown" if page["cost_usd"] is None else known


def _name(entry: dict[str, Any]) -> str:
    return entry["job"] or "(no job)"


def _job(job: dict[str, Any]) -> str:
    return f"{_name(job)}: {_counts(job['counts'])}" + ("" if job["cost_usd"] == 0 else f", {_cost(job)}")


def _item(item: dict[str, Any]) -> str:
    return f"{item['run_id'][:11]} {_name(item)}: {one_line(item['title'])}: {item['error']}"


def _approval(approval: dict[str, Any]) -> str:
    wish = "asks" if approval["tool"] == QUESTION else f"wants {approval['tool']}"
    until = _minute(approval["expires_at"])
    return f"{approval['id'][:11]} {_name(approval)} {wish} (until {until}): {approval['summary']}"


def _minute(iso: str) -> str:
    return str(short_time(iso))[:20]


def _open_run(run: dict[str, Any]) -> str:
    return f"{run['id'][:11]} {_name(run)}: {run['error'] or run['status']}"


def _problem(problem: dict[str, Any]) -> str:
    when = f"{problem['count']:,} times, last " if problem["count"] > 1 else ""
    facts = f"{problem['reason']}, {when}{_minute(problem['last_at'])}"
    facts += ", made good by a later run" if problem["made_good"] else ""
    return f"{problem['run_id'][:11]} {_name(problem)} ({facts}): {problem['error']}"


def _delivery(delivery: dict[str, Any]) -> str:
    return f"{delivery['id'][:11]} {delivery['target']} ({delivery['status']}): {delivery['error'] or 'Not tried yet.'}"
