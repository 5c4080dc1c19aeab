import asyncio
import threading
from functools import partial

import pytest

import nightcrew
from nightcrew.jobs import jobs
from nightcrew.runs import plugins
from tests.support.model import call


@pytest.fixture(autouse=True)
def _forget_tools():
    yield
    plugins.registered.clear()


def test_a_registered_tool_is_described_validated_and_called(crew, model):
    @nightcrew.tool
    def add(a: int, b: int = 1) -> dict:
        """Add two numbers."""
        return {"sum": a + b}

    model.says(call("add", a="many"), call("add", a=2), "Three.")
    result = nightcrew.run("Add", tools=["add"], timeout="1m")
    assert (result.status, result.output, result.tool_errors) == ("succeeded", "Three.", 1)
    assert model.last.results[1] == '{"sum": 3}'
    assert model.last["tools"][-1]["function"]["description"] == "Add two numbers."
    assert add(1) == {"sum": 2}


def test_read_only_calls_of_one_reply_run_side_by_side(crew, model):
    everyone = threading.Barrier(3, timeout=30)

    @nightcrew.tool(read_only=True)
    def meet() -> int:
        return everyone.wait()

    model.says([call("meet")] * 3, "Met.")
    nightcrew.run("Go")
    assert sorted(model.last.results) == ["0", "1", "2"]


def test_add_job_and_bad_input(crew):
    job = nightcrew.add_job("daily", "0 9 * * *", "Go", tz="Europe/Berlin", allow="shell_exec")
    assert [job] == crew.json("cron", "list")
    with pytest.raises(nightcrew.NightcrewError, match="max_iterations"):
        nightcrew.run("Go", max_iteration=3)


def test_a_job_needs_no_schedule_and_its_webhook_can_be_called(crew):
    job = nightcrew.add_job("push", prompt="Review {input}", webhook=True)
    assert job["webhook_url"].endswith("/hooks/push")
    assert job["webhook_secret"] == jobs.find(crew.home, "push").secret
    with pytest.raises(nightcrew.NightcrewError, match="Give it `schedule`, `watch`, `after` or `webhook`"):
        nightcrew.add_job("idle", prompt="Go")


def test_only_public_options_are_taken_and_none_is_the_default(crew):
    for start in (nightcrew.run, partial(nightcrew.add_job, "a"), partial(nightcrew.run_batch, items=[1])):
        for name in ("notes", "creator", "machine", "cwd", "by_person"):
            with pytest.raises(nightcrew.NightcrewError, match=f"Unknown option '{name}'"):
                start("Go", **{name: "x"})
    assert nightcrew.run("Go", timeout=None, output=None, context=None).status == "succeeded"


def test_inside_an_event_loop_the_error_names_the_async_form(crew):
    async def cell():
        nightcrew.run("Go")

    with pytest.raises(nightcrew.NightcrewError, match="run_async"):
        asyncio.run(cell())


def test_every_public_name_is_there():
    assert all(getattr(nightcrew, name) for name in nightcrew.__all__)
