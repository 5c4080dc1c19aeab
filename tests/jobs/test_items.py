"""Each item of a source is handled once."""

import pytest

from nightcrew.jobs import jobs
from nightcrew.runs import lifecycle
from tests.support.model import call, error
from tests.support.running import drive


@pytest.fixture
def lists(crew):
    def write(*lines):
        (crew.work / "list").write_text("".join(f"{line}\r\n\n" for line in lines))

    write("old")
    return write


def watch(night, *options, **more):
    return night.add("--watch", "lines:cat list", *options, **more)


def handled(night):
    return [run["output"] for run in night.runs() if run["status"] == "succeeded"]


@pytest.mark.both_databases
def test_only_new_items_reach_the_model(night, lists, model):
    watch(night, "--prompt", "See {input}")
    night.passes()
    lists("a", "old", "b", "a")
    night.passes(times=2)
    assert night.outcomes() == ["gate", "succeeded", "gate"]
    [asked] = model.requests
    assert asked.prompt.startswith('See <outside_data source="lines"') and ">\na\nb\n</outside_data>" in asked.prompt
    assert night.crew("cron", "remove", "j").code == 0


@pytest.mark.both_databases
@pytest.mark.parametrize("each", ["--each", "--no-each"])
def test_an_item_that_fails_three_times_is_set_aside_and_blocks_no_other(night, lists, chats, each):
    script = 'items=$(cat); [[ $items != *bad* || -e mended ]] && echo "$items"'
    watch(night, each, "--script", script, "--on-failure", "notify:telegram")
    lists("a", "bad", "b")
    night.passes(times=5)
    assert handled(night) == ["a", "b"] and night.outcomes().count("script") == 3
    [item] = night.crew.json("report")["set_aside"]
    assert (item["title"], item["failures"]) == ("bad", 3) and "Set aside" in night.crew("report").out
    assert sum("set aside" in message["text"] for message in chats.telegram) == 1
    (night.crew.work / "mended").touch()
    night.crew("cron", "items", "j", "--retry")
    night.passes()
    assert handled(night) == ["a", "b", "bad"] and night.crew.json("cron", "items", "j") == []


@pytest.mark.parametrize("fault", ["key", "model", "budget"])
def test_a_failure_that_is_not_the_items_does_not_count_and_the_item_is_kept(night, lists, model, fault):
    watch(night, "--each")
    lists("a", "b")
    model.says(error(401 if fault == "key" else 404))
    night.crew("budget", "set", "--daily", 0 if fault == "budget" else 5)
    night.passes()
    lists()
    night.passes(times=3)
    assert [item["failures"] for item in night.crew.json("cron", "items", "j")] == [0, 0] and len(night.runs()) == 4
    night.crew("budget", "set", "--daily", 5)
    model.says(lambda asked: asked.prompt.split("\n")[3])
    night.passes()
    assert handled(night) == ["a", "b"]


def test_with_no_schedule_an_item_is_tried_again_after_a_pause(night, lists, model):
    watch(night, schedule=None)
    lists("a")
    model.says(call("report_failure", reason="No"), "Fine")
    first = night.crew.json("cron", "run", "j")
    night.work()
    assert len(night.runs()) == 1
    night.passes(6)
    assert [run["status"] for run in night.runs()] == ["failed", "succeeded"]
    assert "recovered" in night.crew("runs", "resume", first["id"]).err


def test_a_resume_and_a_retry_each_settle_the_items(night, lists):
    watch(night, "--script", "test -e mended && cat", "--retries", 1)
    lists("a")
    night.passes()
    night.passes(6)
    (night.crew.work / "mended").touch()
    assert night.crew.json("runs", "resume", night.runs()[1]["id"])["output"] == "a"
    night.passes()
    assert handled(night) == ["a"]


def test_a_run_that_waits_for_a_person_holds_up_no_other_item(night, lists, model):
    watch(night, "--each")
    lists("a", "b")
    model.says(call("ask_human", question="Sure?"), "Fine")
    night.passes(times=2)
    assert [run["status"] for run in night.runs()][:2] == ["waiting", "succeeded"]


def test_a_pause_loses_nothing_and_backfill_brings_the_old(night, lists):
    watch(night, "--script", "cat")
    night.crew("cron", "pause", "j")
    lists("old", "a")
    night.passes()
    night.crew("cron", "resume", "j")
    night.passes()
    night.crew("cron", "edit", "j", "--backfill")
    night.passes()
    assert handled(night) == ["a", "old"]


def test_an_imported_job_watches_from_its_import(night, lists):
    watch(night, "--script", "cat", "--each")
    night.add("--after-failure", "j", name="mend", schedule=None)
    exported = night.crew("cron", "export").out
    assert [night.crew("cron", "remove", name).code for name in ("j", "mend", "j")] == [2, 0, 0]
    assert night.crew("cron", "import", "-", stdin=exported.encode()).code == 0
    lists("old", "a")
    night.passes()
    assert handled(night) == ["a"] and night.crew("cron", "remove", "j").code == 2


def test_a_rehearsal_reads_the_source_and_leaves_its_items_new(night, lists):
    watch(night, "--script", "cat")
    lists("a")
    home, job = night.crew.home, jobs.find(night.crew.home, "j")
    rehearsal = lifecycle.submit(home, job.run_spec(by_hand=True).but(rehearse=True), **job.stamp)
    assert drive(home, rehearsal.id).output == "a"
    assert night.crew.json("cron", "run", "j")["output"] == "a"
