"""Runs as people and programs see them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nightcrew.home import Home
from nightcrew.runs import journal
from nightcrew.runs.entries import TurnEnd
from nightcrew.runs.feature import features
from nightcrew.runs.records import ENDING, Run
from nightcrew.units import iso, to_usd


def last_turn(home: Home, run: Run) -> Run:
    """The run as whoever wrote to it last sees it: with that turn's ending in place of its result."""
    if not (run.result and run.finished):
        return run
    end = journal.read_last(home, run.id, TurnEnd)
    return replace(run, recovered=False, **{key: getattr(end, key) for key in ENDING})


def describe(home: Home, found: Sequence[Run]) -> list[dict[str, Any]]:
    """The JSON of each run, with what the features know about it."""
    zone = home.zone
    described = {
        run.id: {
            **{key: getattr(run, key) for key in ("id", "status", "reason", "error", "output", "parent")},
            "job": run.job,
            "job_id": run.job_id,
            **{key: run.stored_spec.get(key) for key in ("prompt", "persona", "backend")},
            **{key: iso(getattr(run, key), zone) for key in ("created_at", "due_at", "started_at", "finished_at")},
            "reply": run.result and _ending(last_turn(home, run)),
            **({"rehearsal": {}} if run.stored_spec.get("rehearse") else {}),
            "retry": run.retry,
            "recovered": run.recovered,
            "tool_calls": run.tool_calls,
            "tool_errors": run.tool_errors,
            "usage": {
                "input_tokens": run.input_tokens,
                "output_tokens": run.output_tokens,
                "cost_usd": to_usd(run.cost),
            },
        }
        for run in found
    }
    for feature in features(home):
        feature.describe(home, described)
    return list(described.values())


def _ending(run: Run) -> dict[str, Any]:
    return {key: getattr(run, key) for key in ENDING} | ({} if run.finished else {"output": None})
