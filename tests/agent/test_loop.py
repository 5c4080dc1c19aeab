import pytest

from tests.support.model import Say, call


def test_a_run_uses_a_tool_and_answers(crew, model):
    model.says(call("shell_exec", command="echo hello"), "It said hello.")
    ran = crew("run", "Greet me", "--json")
    assert (ran.code, ran.json["status"], ran.json["output"]) == (0, "succeeded", "It said hello.")
    assert (ran.json["tool_calls"], ran.json["tool_errors"]) == (1, 0)
    assert model.last.results == ["hello"]


def test_only_the_answer_goes_to_stdout(crew, model):
    model.says(call("shell_exec", command="true"), "The answer.")
    ran = crew("run", "-", stdin="Grüß dich\r\n".encode("utf-16"))
    assert ran.out == "The answer.\n"
    assert "shell_exec(true)" in ran.err
    assert model.last.prompt.startswith("Grüß dich\n\n[It is ")


def test_usage_and_cost_add_up_over_the_calls(crew, model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    crew.configure_model(price={"input": 3, "output": 15, "cache_read": 0.5})
    model.says(Say(calls=call("memory_read").calls, usage=usage), Say("Done.", usage=usage))
    assert crew.json("run", "Go")["usage"] == {"input_tokens": 2000, "output_tokens": 200, "cost_usd": 0.007}


@pytest.mark.parametrize(("price", "cost"), [(None, None), (0, 0)])
def test_an_unknown_cost_is_null_and_a_free_one_is_zero(crew, price, cost):
    crew.configure_model(price=price)
    assert crew.json("run", "Go")["usage"]["cost_usd"] == cost


def test_memory_guide_and_context_reach_a_prompt_whose_start_is_stable(crew, model):
    (crew.work / "AGENTS.md").write_text("Use tabs.")
    (crew.work / "notes.txt").write_text("café €5\r\n", encoding="cp1252")
    (crew.path / "memory/default").mkdir(parents=True)
    (crew.path / "memory/default/MEMORY.md").write_text("The cat is called Tom.", encoding="utf-8-sig")
    crew("run", "One", "--context", "notes.txt")
    crew("run", "Two")
    first, second = model.requests
    assert "Use tabs." in first.system
    assert "The cat is called Tom." in first.system
    assert "café €5\n" in first.prompt
    assert (first.system, first["tools"]) == (second.system, second["tools"])


def test_the_first_request_is_small_and_has_an_output_limit(crew, model):
    crew("run", "Say hi")
    assert model.last.size <= 6300
    assert model.last["max_tokens"] == 16_384


def test_tools_narrows_what_is_offered_and_what_runs(crew, model):
    model.says(call("shell_exec", command="touch made"), "Done.")
    crew("run", "Go", "--tools", "read_file,memory_*")
    assert model.last.tools == ["read_file", "report_failure", "memory_read", "memory_write"]
    assert not (crew.work / "made").exists()


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (call("shel_exec", command="touch made"), "Did you mean 'shell_exec'?"),
        (call("shell_exec", cmd="touch made"), "cmd: Unknown key"),
        (call("shell_exec", command="touch made", timeout="soon"), "timeout:"),
        (Say(calls=[("shell_exec", '{"command": "touch made')]), "not a valid JSON"),
    ],
)
def test_a_call_that_is_not_valid_runs_nothing_and_repeats_are_bounded(crew, model, bad, told):
    model.says(bad)
    run = crew.json("run", "Go")
    assert (run["status"], run["reason"], len(model.requests)) == ("failed", "loop", 5)
    assert told in model.last.results[0]
    assert not (crew.work / "made").exists()


@pytest.mark.parametrize("cycle", [["ls"], ["ls", "pwd"]])
def test_the_same_calls_with_the_same_results_are_a_loop(crew, model, cycle):
    model.says(lambda asked: call("shell_exec", command=cycle[asked.turn % len(cycle)]))
    assert crew.json("run", "Go")["reason"] == "loop"


def test_the_same_call_with_changing_results_is_no_loop(crew, model):
    model.says(*[call("shell_exec", command="echo x >> f; wc -l < f")] * 8, "Done.")
    assert crew.json("run", "Go")["status"] == "succeeded"


def test_the_turn_limit_fails_with_what_was_done_and_resume_goes_on(crew, model):
    model.says(*(Say(f"Step {n}.", call("shell_exec", command=f"echo {n} >> f").calls) for n in range(3)), "Done.")
    run = crew.json("run", "Go", "--max-iterations", 2)
    assert (run["status"], run["reason"]) == ("failed", "max_iterations")
    assert "Step 1." in run["output"]
    assert crew.json("runs", "resume", run["id"])["output"] == "Done."
    assert (crew.work / "f").read_text() == "0\n1\n2\n"


def test_the_check_decides_and_without_one_tool_errors_shows_it(crew, model):
    model.follows(call("shell_exec", command="no-such-program"), "All done!")
    unchecked = crew.json("run", "Go")
    assert (unchecked["status"], unchecked["tool_errors"]) == ("succeeded", 1)
    checked = crew("run", "Go", "--check", "echo not built >&2; false", "--json")
    assert (checked.code, checked.json["reason"], checked.json["output"]) == (1, "check", "All done!")
    assert "not built" in checked.json["error"]
    assert crew("run", "Go", "--check", "grep -q done").code == 0


def test_report_failure_ends_the_run_there(crew, model):
    model.says([call("report_failure", reason="The site is down."), call("shell_exec", command="touch made")])
    run = crew.json("run", "Go")
    assert (run["status"], run["reason"], run["error"]) == ("failed", "agent", "The site is down.")
    assert not (crew.work / "made").exists()


def test_writes_of_one_reply_run_in_order_and_a_read_sees_them(crew, model):
    steps = [call("shell_exec", command="sleep 0.2; echo a >> f"), call("shell_exec", command="echo b >> f")]
    model.says([*steps, call("read_file", path="f")], "Done.")
    crew("run", "Go")
    assert model.last.results[2] == "a\nb\n"


def test_one_result_larger_than_the_window_is_shortened(crew, model):
    crew.configure_model(context_window=4096)
    model.window = 4096
    model.says(call("shell_exec", command="seq 100000"), "Done.")
    assert crew.json("run", "Go")["status"] == "succeeded"
    assert model.last.results[0].endswith("100000")
