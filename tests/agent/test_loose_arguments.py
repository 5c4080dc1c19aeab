"""Arguments as models really send them."""

import pytest

from tests.support.crew import TRUSTING_PERSONA
from tests.support.model import call


def test_a_timeout_may_be_a_duration_and_an_empty_number_is_left_out(crew, model):
    (crew.work / "a.txt").write_text("one\n")
    calls = [
        call("shell_exec", command="echo hi", timeout="5m", background=""),
        call("read_file", path="a.txt", offset="", limit=""),
        call("edit_file", path="a.txt", old="one", new=""),
        call("shell_exec", command="echo hi", timeout="soon"),
    ]
    model.says(calls, "Done.")
    crew("run", "Go")
    assert model.last.results[:3] == ["hi", "one\n", "Edited a.txt."]
    assert "timeout: 'soon' is not a duration" in model.last.results[3]


@pytest.mark.parametrize("files", ["a.txt", '["a.txt"]'])
def test_text_for_a_list_is_read_alike_by_the_tool_and_by_policy(crew, model, files):
    (crew.work / "a.txt").write_text("The plan.")
    script = call("spawn_subagent", prompt="Read.", context_files=files, timeout="2m"), "Done."
    model.says(*script)
    crew("run", "Go")
    assert "The plan." in model.requests[1].prompt

    (crew.path / "personas" / "default.toml").write_text(TRUSTING_PERSONA + 'deny = ["read_file(a.txt)"]')
    model.says(*script)
    crew("run", "Go")
    assert "Denied by policy" in model.last.results[0]


def test_a_person_is_shown_options_as_a_list_and_ambiguous_text_is_refused(crew, model):
    model.says(
        call("ask_human", question="Go?", options="a, b"), call("ask_human", question="Go?", options='["a","b"]')
    )
    assert crew("run", "Go").code == 3
    assert "options: Input should be a valid list" in model.last.results[0]
    assert crew.json("approvals", "list")[0]["args"]["options"] == ["a", "b"]


def test_empty_text_still_gives_an_error_in_the_tool_s_own_words(crew, model):
    model.says(call("cron_create", schedule="", prompt="Tidy."), call("report_failure", reason=""))
    assert "gave no reason" in crew.json("run", "Go")["error"]
    assert model.last.results == ["A job needs a `schedule` and a `prompt`."]
