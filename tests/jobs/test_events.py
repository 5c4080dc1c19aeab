"""Calls and chained results are work of their own, and what commands print is read whole and plain."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from nightcrew.jobs import jobs, webhooks
from nightcrew.jobs.schedules import parse_schedule


def test_by_default_calls_and_chained_results_run_in_order_and_a_due_time_is_skipped(night, crew):
    night.add("--webhook", "--script", "cat")
    night.add("--after", "j", "--script", "cat", name="next", schedule=None)
    for body in "abcd":
        webhooks.trigger(crew.home, "j", body)
    night.passes()
    assert [run["output"] or run["reason"] for run in night.runs()] == [*"abcd", "overlap"]
    assert [run["output"] for run in night.runs("next")] == [*"abcd"]


def test_a_chosen_skip_outlasts_an_edit_and_an_export(night, crew):
    night.add("--webhook", "--overlap", "skip", schedule=None)
    night.add("--webhook", name="usual", schedule=None)
    crew("cron", "edit", "j", "--retries", "1")
    (crew.work / "jobs.yaml").write_text(crew("cron", "export").out)
    for name in ("j", "usual"):
        crew("cron", "remove", name)
    assert crew("cron", "import", "jobs.yaml").code == 0
    assert [job.spec.overlap for job in jobs.everything(crew.home)] == ["skip", None]
    assert [webhooks.trigger(crew.home, "j", body).status for body in "ab"] == ["queued", "skipped"]


def test_one_byte_in_the_middle_of_a_long_output_is_a_change(night, crew):
    night.add("--script", "true", "--when-changed", "cat big")
    for middle in (b"a", b"a", b"b"):
        (crew.work / "big").write_bytes(b"x" * 6_000_000 + middle + b"x" * 6_000_000)
        night.passes()
    assert night.outcomes() == ["succeeded", "gate", "succeeded"]


def test_colour_codes_reach_neither_a_result_nor_a_model(night, model):
    paint = r"printf '\033[1;31mred\033(B\033[m \033]8;;http://x\033\\link\033]8;;\a\033[K'"
    night.add("--script", paint)
    night.add("--script", f"{paint} >&2; exit 1", name="fails")
    night.add("--when", paint, name="gated")
    night.passes()
    assert night.runs()[0]["output"] == "red link"
    assert night.runs("fails")[0]["error"].endswith(": red link")
    assert "Go\n\nred link" in model.last.prompt


@pytest.mark.parametrize(
    ("wrapping", "plain"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * fri-mon,WED", "0 9 * * 0,1,3,5,6"),
        ("0 9 * * 7-2", "0 9 * * 0-2"),
        ("0 9 * * MON-SUN", "0 9 * * *"),
        ("0 22-04/2 * * *", "0 0,2,4,22 * * *"),
        ("0 0 30-2 NOV-FEB *", "0 0 1,2,30,31 1,2,11,12 *"),
        ("58-1 59-0 0 * * *", "0,1,58,59 0,59 0 * * *"),
    ],
)
def test_a_range_may_wrap(wrapping, plain):
    start = datetime.fromisoformat("2027-01-15T10:00Z").timestamp()
    found, expected = (parse_schedule(text, ZoneInfo("UTC"), start).upcoming(start, 30) for text in (wrapping, plain))
    assert found == expected
