import json
import os
import pty
import re
import threading
from contextlib import suppress

import pytest

from nightcrew.runs import lifecycle, records
from nightcrew.runs.outcome import Outcome
from tests.support.crew import eventually, is_running, written
from tests.support.model import Say, call, error

LINGER = call("shell_exec", command="echo $$ >> pids; exec sleep 600")


def spawn(prompt="Child", **args):
    return call("spawn_subagent", prompt=prompt, **args)


def script(model, **steps_by_prompt):
    """Each agent follows the steps under the first word of its prompt."""

    def step(asked):
        steps = steps_by_prompt[asked.prompt.split()[0]]
        found = steps[min(asked.turn, len(steps) - 1)]
        return found(asked) if callable(found) else found

    model.says(step)


def asked_by(model, word):
    return [asked for asked in model.requests if asked.prompt.startswith(word)]


def statuses(crew):
    return [run["status"] for run in crew.json("runs", "list", "--limit", 100)]


def pids(crew):
    return written(crew.work / "pids").split()


def test_a_child_has_its_own_context_and_the_parent_gets_its_result(crew, model):
    (crew.work / "notes.txt").write_bytes(("é\r\n" * 30_000 + "the end").encode("utf-16"))
    script(
        model,
        Parent=[spawn(context_files=["notes.txt"]), "All done."],
        Child=[call("shell_exec", command="true"), "Found it."],
    )
    ran = crew("run", "Parent secret", "--json")
    [child] = ran.json["subagents"]
    expected = {"output": "Found it.", "tool_calls": 1, "exit_status": "succeeded", "run_id": child["id"]}
    assert json.loads(model.last.results[0]) == expected
    first = asked_by(model, "Child")[0]
    assert "é\nthe end" in first.prompt
    assert "Parent secret" not in json.dumps(first)
    assert ran.json["total_cost_usd"] == pytest.approx(ran.json["usage"]["cost_usd"] + child["cost_usd"])
    assert f"[{child['id'][:8]}] succeeded" in ran.err


def test_calls_in_one_turn_run_side_by_side(crew, model):
    together = threading.Barrier(8, timeout=60)
    script(model, Parent=[[spawn(f"Child {n}") for n in range(8)], "Ok"], Child=[lambda _: f"No. {together.wait()}"])
    run = crew.json("run", "Parent")
    assert [child["status"] for child in run["subagents"]] == ["succeeded"] * 8


@pytest.mark.both_databases
def test_runs_show_draws_the_tree_with_its_costs(crew, model):
    script(model, Parent=[[spawn(), spawn("Leaf b")], "Ok"], Child=[spawn("Leaf a"), "Ok"], Leaf=["Ok"])
    shown = crew("runs", "show", crew.json("run", "Parent")["id"]).out
    assert re.search(r"├─ \w+  succeeded  \$0\.\d+ .*Child\n +│  └─ .*Leaf a\n +└─ .*Leaf b", shown)
    assert "with 3 subagents" in shown


def test_a_child_that_runs_out_of_time_leaves_its_last_text(crew, model, clock):
    script(model, Parent=[spawn(timeout=60), "Ok"], Child=[Say("The work is finished.", LINGER.calls)])
    clock.jump_when(lambda: pids(crew), 60)
    run = crew.json("run", "Parent")
    result = json.loads(model.last.results[0])
    assert (result["exit_status"], result["reason"], result["output"]) == ("failed", "timeout", "The work is finished.")
    assert (run["status"], run["tool_errors"], run["subagents"][0]["id"]) == ("succeeded", 1, result["run_id"])


def test_a_child_has_no_more_turns_time_or_tools_than_its_parent(crew, model):
    script(model, Parent=[spawn(max_iterations=99, timeout=9999), "Ok"], Child=[call("read_file", path="none")])
    run = crew.json("run", "Parent", "--max-iterations", 2, "--timeout", "10m", "--tools", "spawn_subagent,read_file")
    result = json.loads(model.last.results[0])
    assert (result["reason"], result["tool_calls"]) == ("max_iterations", 2)
    assert "read_file (2)" in result["output"]
    assert sorted(asked_by(model, "Child")[0].tools) == ["read_file", "report_failure", "spawn_subagent"]
    assert records.get(crew.home, run["subagents"][0]["id"]).spec.timeout == 600


def test_a_child_may_use_another_configured_model(crew, model):
    crew.configure(models=crew.config["models"] | {"cheap": crew.model | {"name": "small"}})
    script(model, Parent=[spawn(model="cheap"), "Ok"], Child=["Ok"])
    crew("run", "Parent")
    assert [asked["model"] for asked in model.requests] == ["scripted", "small", "scripted"]
    assert "work, cheap" in model.last.system


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"model": "openai:dear"}, "Unknown model"),
        ({"backend": "docker:unlisted"}, "backend|image"),
        ({"context_files": ["missing.txt"]}, "no such file"),
        ({"context_files": ["a"] * 101}, "limit of 100"),
        ({"prompt": " "}, "empty"),
        ({"timeout": 0}, "above 0"),
    ],
)
def test_a_bad_request_starts_nothing_and_the_model_is_told(crew, model, args, cause):
    model.follows(spawn(**args), "Ok")
    assert crew.json("run", "Parent")["subagents"] == []
    assert re.search(cause, model.last.results[0])


def test_a_run_that_may_not_read_files_cannot_pass_them_on(crew, model):
    (crew.work / "secret").write_text("hunter2")
    model.follows(spawn(context_files=["secret"]), "Ok")
    assert crew.json("run", "Parent", "--tools", "spawn_subagent")["subagents"] == []
    assert "hunter2" not in json.dumps(model.requests)


def test_limits_end_a_model_that_always_spawns_five(crew, model):
    crew.configure(limits={"subagents_per_run": 8})
    model.says([spawn(f"Child {n}") for n in range(5)])
    run = crew.json("run", "Parent")
    assert (run["status"], run["reason"]) == ("failed", "loop")
    assert statuses(crew) == ["failed"] * 9
    assert sum("spawn_subagent" not in asked.tools and not asked.turn for asked in model.requests) == 3


@pytest.mark.parametrize("which", ["root", "child"])
def test_a_cancel_ends_all_that_is_below(crew, model, which):
    script(model, Parent=[spawn(), "Ok"], Child=[[spawn("Leaf a"), spawn("Leaf b")]], Leaf=[LINGER])
    process = crew.spawn("run", "Parent")
    eventually(lambda: len(pids(crew)) == 2)
    *_, child, root = crew.json("runs", "list")
    crew("runs", "cancel", (root if which == "root" else child)["id"])
    process.wait(60)
    assert statuses(crew) == ["cancelled"] * 3 + ["cancelled" if which == "root" else "succeeded"]
    eventually(lambda: not any(map(is_running, pids(crew))))


def test_a_parent_that_runs_out_of_time_takes_its_children_with_it(crew, model, clock):
    script(model, Parent=[lambda asked: clock.jump(40) or spawn()], Child=[LINGER])  # so the child has time left
    clock.jump_when(lambda: pids(crew), 50)
    assert crew.json("run", "Parent", "--timeout", 90)["reason"] == "timeout"
    assert statuses(crew) == ["cancelled", "failed"]
    eventually(lambda: not any(map(is_running, pids(crew))))


def crash_with_one_child_done(crew, model):
    script(model, Parent=[[spawn("Quick"), spawn("Slow")], "Ok"], Quick=["First."], Slow=[LINGER, "Second."])
    process = crew.spawn("run", "Parent")
    eventually(lambda: pids(crew) and "succeeded" in statuses(crew))
    process.kill()
    process.wait()
    return crew.json("runs", "list")[-1]["id"]


@pytest.mark.both_databases
def test_after_a_crash_children_are_found_again(crew, model):
    run = crew.json("runs", "resume", crash_with_one_child_done(crew, model))
    assert (run["status"], statuses(crew)) == ("succeeded", ["succeeded"] * 3)
    assert [json.loads(result)["output"] for result in model.last.results] == ["First.", "Second."]
    assert (len(asked_by(model, "Quick")), len(pids(crew))) == (1, 1)


def test_cancelling_a_crashed_tree_ends_what_its_children_left(crew, model):
    crew("runs", "cancel", crash_with_one_child_done(crew, model))
    eventually(lambda: statuses(crew) == ["cancelled", "succeeded", "cancelled"])
    eventually(lambda: not any(map(is_running, pids(crew))))


def test_the_root_parks_with_its_child_and_no_child_outlasts_it(crew, model):
    script(model, Parent=[spawn(), "Ok"], Child=[error(429, Retry_After=8 * 3600)])
    root = crew.json("run", "Parent", "--detach")["id"]
    eventually(lambda: statuses(crew) == ["waiting", "waiting"])
    parked = records.get(crew.home, root)
    assert (parked.reason, parked.wake_at) == ("model_error", records.newest(crew.home)[0].wake_at)
    lifecycle.conclude(crew.home, parked, Outcome("skipped", "overlap"))
    assert statuses(crew) == ["cancelled", "skipped"]


def test_a_daemon_that_stops_hands_the_tree_to_the_next(crew, model):
    wait = call("shell_exec", command="echo $$ >> pids; until [ -e go ]; do sleep 0.1; done; sleep 1")
    script(model, Parent=[spawn(), "Ok"], Child=[wait, "Done."])
    daemon = crew.daemon()
    crew("run", "Parent", "--detach")
    eventually(lambda: pids(crew))
    daemon.terminate()
    (crew.work / "go").touch()
    daemon.wait(60)
    assert statuses(crew) == ["queued", "queued"]
    crew.daemon()
    eventually(lambda: statuses(crew) == ["succeeded"] * 2)
    assert len(model.requests) == 4


def test_a_terminal_redraws_a_line_for_each_child(crew, model):
    script(model, Parent=[[spawn("Child a"), spawn("Child b")], "Ok"], Child=[call("shell_exec", command="true"), "Ok"])
    ours, theirs = pty.openpty()
    crew.spawn("run", "Parent", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", 0) as screen:
        while data := screen.read(4096):
            shown += data
    assert re.search(r"\[\w+\] Child a .*\n +\[\w+\] Child b .*\n.*\x1b\[2F", shown.decode())
    assert "Child b  → shell_exec(true)" in shown.decode()


def rule(crew, line):
    with (crew.path / "personas" / "default.toml").open("a") as file:
        file.write(f"{line}\n")


def test_context_files_are_no_way_round_a_denied_read(crew, model):
    rule(crew, 'deny = ["read_file(*secret*)"]')
    (crew.work / "secret").write_text("hunter2")
    script(model, Parent=[spawn(context_files=["secret"]), "Ok"], Child=["Ok"])
    assert crew.json("run", "Parent")["subagents"] == []
    assert "hunter2" not in json.dumps(model.requests)


@pytest.mark.parametrize(("gated", "asked"), [("shell_exec", "shell_exec"), ("read_file", "spawn_subagent")])
def test_a_tree_parks_for_an_approval_and_goes_on_with_it(crew, model, gated, asked):
    rule(crew, f'require_approval = ["{gated}"]')
    (crew.work / "notes").write_text("Notes.")
    script(model, Parent=[spawn(context_files=["notes"]), "Ok"], Child=[call("shell_exec", command="mkdir made"), "Ok"])
    assert crew("run", "Parent").code == 3
    [approval] = crew.json("approvals", "list")
    assert (approval["tool"], (crew.work / "made").exists()) == (asked, False)
    crew("approvals", "approve", approval["id"])
    eventually(lambda: statuses(crew) == ["succeeded"] * 2)
    assert ((crew.work / "made").exists(), len(model.requests)) == (True, 4)
