"""Finding past runs by their words."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import RowMapping, Select, column, select, table, text

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs.prompts import unmarked
from nightcrew.jobs.tables import jobs
from nightcrew.recall.index import position, run_words
from nightcrew.recall.snippets import snippet
from nightcrew.runs import entries, views
from nightcrew.runs.entries import TurnEnd, UserMessage
from nightcrew.runs.records import Run
from nightcrew.runs.tables import events, runs
from nightcrew.store import words
from nightcrew.units import parse_duration, parse_time, wall_time

QUERY_LIMIT = 500
RECENT_RUNS, END_OF_TIME = 1000, 2**62
_fts = table("run_words_search", column("rowid"))


@dataclass(frozen=True)
class Match:
    run: Run
    snippet: str  # plain text


def search(
    home: Home,
    query: str,
    *,
    job: str | None = None,
    status: str | None = None,
    since: float | None = None,
    until: float | None = None,
    before: Run | None = None,
    memory: str | None = None,
    limit: int = 20,
) -> list[Match]:
    """The runs whose prompts and results hold all of the words, newest first. `before` ends the page before."""
    if len(query) > QUERY_LIMIT:
        raise UsageError(f"The search is longer than the limit of {QUERY_LIMIT} characters. Give a few words.")
    if not (wanted := words.of_query(query)):
        return []
    # A removed job's runs count only while no job has its name.
    job_id = job and home.db.value(select(jobs.c.id).where(jobs.c.name == job))
    tags = words.tags(memory=memory, status=status, job_id=job_id, job=None if job_id else job)
    start, end = position(since or 0), position(until) if until else END_OF_TIME
    if before:
        own = home.db.value(select(run_words.c.id).where(run_words.c.run_id == before.id))
        end = min(end, own or position(before.created_at))
    found = select(runs).join_from(run_words, runs)
    if status:  # a run that has been resumed still has its old tag. As an expression, so that no plan starts from it
        found = found.where(runs.c.status.concat("") == status)
    newest = _on_postgres if home.db.dialect.engine.name == "postgresql" else _on_sqlite
    page = [Run.of(row) for row in newest(home, found, wanted | dict.fromkeys(tags, False), range(start, end), limit)]
    said = conversations(home, page)
    return [Match(run, snippet([unmarked(text) for _, text in reversed(said[run.id])], query)) for run in page]


def _on_sqlite(home: Home, found: Select[Any], wanted: dict[str, bool], ids: range, limit: int) -> Sequence[RowMapping]:
    terms = " ".join(f'"{word}"{"*" * is_start}' for word, is_start in wanted.items())
    found = found.join(_fts, _fts.c.rowid == run_words.c.id).where(_fts.c.rowid.between(ids.start, ids.stop - 1))
    found = found.where(text("run_words_search MATCH :terms").bindparams(terms=terms))
    return home.db.rows(found.order_by(_fts.c.rowid.desc()).limit(limit))


def _on_postgres(
    home: Home, found: Select[Any], wanted: dict[str, bool], ids: range, limit: int
) -> Sequence[RowMapping]:
    """GIN gives its rows in no order. So common words are looked for among the newest runs, and rare ones in GIN.

    Left to itself, the planner takes a rare word for a common one, and reads every run.
    """
    terms = " & ".join(f"'{word}'{':*' * is_start}" for word, is_start in wanted.items())
    found = found.where(text("words @@ CAST(:terms AS tsquery)").bindparams(terms=terms)).limit(limit)
    key, in_time = run_words.c.id, run_words.c.id.between(ids.start, ids.stop - 1)
    recent = home.db.value(select(key).where(in_time).order_by(key.desc()).offset(RECENT_RUNS).limit(1))
    rows = home.db.rows(found.where(in_time, key >= (recent or 0)).order_by(key.desc()))
    return rows if len(rows) == limit or not recent else home.db.rows(found.where(in_time).order_by(-key))


def conversations(home: Home, found: Sequence[Run]) -> dict[str, list[tuple[str, str]]]:
    """For each run, its prompts, results and errors in order, each after the word for its kind."""
    said = {run.id: [("Prompt", run.spec.script or run.spec.prompt)] for run in found}
    query = select(events).where(events.c.run_id.in_(said), events.c.kind.in_((UserMessage.kind, TurnEnd.kind)))
    for row in home.db.rows(query.order_by(events.c.run_id, events.c.seq)):
        so_far = said[row["run_id"]]
        match entries.load(row["kind"], row["data"]):
            case UserMessage(text=message, repair=False) if so_far != [("Prompt", message)]:
                so_far.append(("Prompt", message))
            case TurnEnd(output=output, error=error):
                so_far += [(kind, value) for kind, value in (("Result", output), ("Error", error)) if value]
    return said


def describe(home: Home, matches: Sequence[Match]) -> list[dict[str, Any]]:
    described = views.describe(home, [match.run for match in matches])
    return [run | {"snippet": match.snippet} for run, match in zip(described, matches, strict=True)]


def period(home: Home, since: str | None, until: str | None) -> dict[str, Any]:
    """`search`'s bounds, each from a date, a time, or an age such as 7d. Both dates count whole."""
    return {"since": since and _moment(home, since, 0), "until": until and _moment(home, until, 1)}


def _moment(home: Home, given: str, days_on: int) -> float:
    if "-" not in given:
        return time.time() - parse_duration(given)
    try:
        day = date.fromisoformat(given.strip()) + timedelta(days_on)
        return wall_time(datetime.combine(day, datetime.min.time()), home.zone)
    except (ValueError, OverflowError):
        return parse_time(given, home.zone)
