import threading
from pathlib import Path

import pytest

from nightcrew.runs import lifecycle, records
from nightcrew.runs.origins import BatchItem
from nightcrew.runs.spec import RunSpec
from tests.support.crew import eventually
from tests.support.model import call
from tests.support.running import drive


def started(crew, prompt, **options):
    return drive(crew.home, lifecycle.submit(crew.home, RunSpec(prompt=prompt, cwd=str(crew.work), **options)).id)


@pytest.fixture
def holder(crew, model, git, spawned):
    """Runs `touch PROMPT`. With the prompt `holder`, it then waits for a person."""

    def step(asked):
        name = asked.prompt.split()[0]
        if name == "parent" and not asked.turn:
            return call("shell_exec", command="touch parent")
        if name == "parent" and asked.turn == 1:
            return call("spawn_subagent", prompt="child")
        if not asked.turn:
            return call("shell_exec", command="ls" if name == "reader" else f"touch {name}")
        return call("ask_human", question="Well?") if (name, asked.turn) == ("holder", 1) else "Done."

    model.says(step)
    return lambda **options: started(crew, "holder", **options)


@pytest.mark.both_databases
def test_others_wait_in_line_until_the_holders_turn_ends(crew, holder):
    first, second, third = holder(), started(crew, "second"), started(crew, "third")
    assert (second.status, second.reason) == ("waiting", "workdir")
    assert f"Waiting for run {first.id}" in crew("runs", "show", second.id).out
    assert not (crew.work / "second").exists()
    assert started(crew, "reader").status == started(crew, "sharer", share_workdir=True).status == "succeeded"
    lifecycle.cancel(crew.home, first.id)
    drive(crew.home, first.id)
    assert records.get(crew.home, second.id).is_due
    assert drive(crew.home, third.id).status == "waiting"
    assert [drive(crew.home, run.id).status for run in (second, third)] == ["succeeded"] * 2


def test_subagents_and_a_batchs_items_share_the_hold(crew, holder):
    assert started(crew, "parent").tool_errors == 0
    assert (crew.work / "child").exists()
    holder(origin=BatchItem(batch="b", index=0))
    assert started(crew, "other").status == "waiting"
    assert started(crew, "item", origin=BatchItem(batch="b", index=1)).status == "succeeded"


def test_a_typed_command_stays_until_its_turn(crew, holder):
    first = holder()

    def let_go():
        eventually(lambda: any(run.reason == "workdir" for run in records.newest(crew.home)))
        lifecycle.cancel(crew.home, first.id)
        drive(crew.home, first.id)

    (thread := threading.Thread(target=let_go)).start()
    typed = crew("run", "typed")
    thread.join()
    assert typed.code == 0
    assert f"Waiting for run {first.id}" in typed.err


def test_a_crash_leaves_no_hold(crew, model, git, spawned):
    model.says(
        call("shell_exec", command="touch began; kill -9 $(cat ../pid)"),
        call("write_file", path="x", content=""),
        "Done.",
    )
    doomed = crew.spawn("run", "Go")
    (crew.work.parent / "pid").write_text(str(doomed.pid))
    assert doomed.wait(50) == -9
    assert started(crew, "next").status == "succeeded"
    cut = crew.run_with("interrupted")["id"]
    crew("runs", "resume", cut)
    assert "may not be recorded" in crew("runs", "undo", cut).err


def test_a_worktree_is_kept_only_if_it_changed(crew, model, git, holder):
    holder()
    assert crew("run", "reader", "--worktree").code == 0
    assert git("branch", "--format=%(refname:short)") == "main"
    assert not list(crew.path.glob("worktrees/*"))

    model.follows(call("shell_exec", command="echo two > a.txt; git commit -qam Second; pwd"), "Done.")
    run = crew.json("run", "Go", "--worktree")
    assert git("show", f"nightcrew/{run['id']}:a.txt") == "two"
    assert (crew.work / "a.txt").read_text() == "one\n"
    assert Path(model.last.results[0].strip(), "a.txt").read_text() == "two\n"
    assert f"on the branch nightcrew/{run['id']}" in crew("runs", "logs", run["id"]).out


def test_a_worktree_needs_a_repository(crew):
    refused = crew("run", "Go", "--worktree")
    assert refused.code == 2
    assert "git repository" in refused.err
