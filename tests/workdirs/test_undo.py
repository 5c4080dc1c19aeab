import asyncio
import fcntl
import random
import shutil
from pathlib import Path

import pytest

from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.workdirs import checkpoints, pruning
from tests.support.crew import eventually
from tests.support.model import call
from tests.support.running import driving


def ran(crew, model, *steps, options=()):
    model.follows(*(call("shell_exec", command=step) if isinstance(step, str) else step for step in steps), "Done.")
    run = crew.json("run", "Go", *options)
    assert (run["status"], run["tool_errors"]) == ("succeeded", 0), model.last.results
    return run["id"]


def changed(crew, run):
    return {file["path"]: file["change"] for file in crew.json("runs", "diff", run)["files"]}


def state(folder):
    return {
        path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
        if ".git" not in path.parts
    }


@pytest.mark.both_databases
def test_shell_and_file_edits_are_shown_undone_and_redone(crew, model, git):
    (crew.work / "key.txt").write_text("mine\n")
    (crew.work / "key.txt").chmod(0o600)
    before, index = state(crew.work), (crew.work / ".git/index").read_bytes()
    run = ran(crew, model, "echo two >> a.txt; rm key.txt", call("write_file", path="new/deep/b c.txt", content="b"))
    after = state(crew.work)
    assert changed(crew, run) == {"a.txt": "modified", "key.txt": "deleted", "new/deep/b c.txt": "added"}
    patch = crew("runs", "diff", run).out
    assert " one\n+two\n" in patch
    git("apply", "--reverse", "--check", input=patch)

    undone = crew.json("runs", "undo", run)
    assert state(crew.work) == before
    assert "nothing to put back" in crew("runs", "undo", run).out
    assert crew("runs", "undo", undone["run_id"]).code == 0
    assert state(crew.work) == after
    assert (crew.work / ".git/index").read_bytes() == index


def test_a_later_edit_is_kept_or_refused(crew, model):
    run = ran(crew, model, "mkdir out; echo a > out/a; echo b > out/b")
    (crew.work / "out/a").write_text("mine")
    (crew.work / "other").write_text("mine")
    refused = crew("runs", "undo", run)
    assert refused.code == 2
    assert "out/a: it has changed since" in refused.err
    assert (crew.work / "out/b").exists()
    assert crew("runs", "undo", run, "--skip-conflicts").code == 0
    assert sorted(path.name for path in state(crew.work)) == ["a", "other", "out"]


def test_what_a_person_edits_between_two_calls_is_not_the_runs(crew, model):
    def meanwhile(asked):
        (crew.work / "mine").write_text("mine")
        (crew.work / "both").write_text("run\nperson\n")
        return call("shell_exec", command="echo again >> both; touch last")

    run = ran(crew, model, "echo run > both", meanwhile)
    assert "mine" not in changed(crew, run)
    assert "+person" not in crew("runs", "diff", run).out
    assert "both: someone else changed it" in crew("runs", "undo", run).err


def test_calls_that_overlap_are_refused(crew, model, spawned):
    lines = {"Slow": "touch began; until [ -e quick ]; do sleep 0.02; done", "Quick": "touch quick"}

    def step(asked):
        if asked.prompt.startswith("Quick"):
            eventually((crew.work / "began").exists)
        return "Done." if asked.turn else call("shell_exec", command=lines[asked.prompt.split()[0]])

    async def both():
        made = [lifecycle.submit(crew.home, RunSpec(prompt=prompt, cwd=str(crew.work))) for prompt in lines]
        return await asyncio.gather(*(driving(crew.home, run.id) for run in made))

    model.says(step)
    slow, quick = asyncio.run(both())
    assert f"quick: a call of run {quick.id} overlapped" in crew("runs", "undo", slow.id).err


def test_it_says_what_it_cannot_take_back_and_copies_nothing_private(crew, model, git):
    (crew.work / ".env").write_text("TOKEN=very-private\n")
    line = "mkdir build logs; touch build/x logs/a.log logs/kept; echo two > a.txt; git commit -qam Second"
    run = ran(crew, model, line, options=("--output", f"file:{crew.path.parent}/out.md"))
    assert changed(crew, run) == {"a.txt": "modified", "logs/kept": "added"}
    said = crew("runs", "undo", run).err
    assert all(words in said for words in ("commits", "messages to file:", "git ignores"))
    assert not any(b"very-private" in path.read_bytes() for path in crew.path.glob("checkpoints/*/*/files/*"))


def test_a_file_that_is_no_longer_ignored_was_not_created(crew, model, git):
    (crew.work / "old.log").write_text("old\n")
    run = ran(crew, model, "echo > .gitignore", "echo more >> old.log")
    assert changed(crew, run) == {".gitignore": "modified", "old.log": "modified"}


def test_subagents_and_scripts_are_recorded(crew, model):
    def step(asked):
        if asked.turn:
            return "Done."
        if asked.prompt.startswith("Part"):
            return call("shell_exec", command=f"touch {asked.prompt.split()[1]}; sleep 0.1")
        return [call("spawn_subagent", prompt=f"Part {name}") for name in "xy"]

    model.says(step)
    assert crew("runs", "undo", crew.json("run", "Go")["id"]).out.count("Removed") == 2
    crew("cron", "add", "--name", "s", "--schedule", "every 1h", "--script", "touch made")
    assert changed(crew, crew.json("cron", "run", "s")["id"]) == {"made": "added"}


def test_a_program_that_embeds_us_keeps_its_file_locks(crew, model):
    probe = f"{crew.python} -c \"import fcntl; fcntl.lockf(open('app.db', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)\""
    with (crew.work / "app.db").open("w") as database:
        fcntl.lockf(database, fcntl.LOCK_EX)
        run = ran(crew, model, f"{probe} || touch locked")
    assert changed(crew, run) == {"locked": "added"}


def test_a_run_that_only_reads_takes_no_checkpoint(crew, model, git):
    ran(crew, model, "ls; cat a.txt", call("read_file", path="a.txt"))
    assert not (crew.path / "checkpoints").exists()


@pytest.mark.parametrize("why", ["more than 2 files", "home folder"])
def test_past_the_limits_only_file_tools_are_recorded(crew, model, monkeypatch, why):
    for name in "abc":
        (crew.work / name).touch()
    monkeypatch.setattr(checkpoints, "MOST_FILES", 2) if "2" in why else monkeypatch.setenv("HOME", str(crew.work))
    run = ran(crew, model, "touch shell", call("write_file", path="tool", content=""))
    assert changed(crew, run) == {"tool": "added"}
    assert why in crew("runs", "logs", run).out
    assert "only file-tool edits are recorded" in crew("runs", "undo", run).err


def test_nothing_is_written_through_a_link_that_took_a_folders_place(crew, model, tmp_path):
    (crew.work / "d").mkdir()
    (crew.work / "d/x").write_text("x")
    run = ran(crew, model, "rm d/x")
    (crew.work / "d").rmdir()
    (crew.work / "d").symlink_to(tmp_path)
    assert "is no longer a folder" in crew("runs", "undo", run).err
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_changes_is_undone_and_redone(crew, model, seed):
    chance, names = random.Random(seed), ["a", "b", "a/c", "b/d", "a/c/e", "$'\\xff \\n'"]
    forms = ["mkdir -p {0}", "echo $RANDOM > {0}", "rm -r {0}; echo > {0}", "mv {0} {1}", "ln -s gone {0}"]
    forms += ["chmod 750 {0}", "rm {0}; mkdir {0}", "rm -r {0}"]

    def line():
        return "; ".join(chance.choice(forms).format(*chance.sample(names, 2)) for _ in range(12)) + "; true"

    ran(crew, model, line())
    before = state(crew.work)
    run = ran(crew, model, line(), line(), "touch last")
    after, undone = state(crew.work), crew.json("runs", "undo", run)
    assert state(crew.work) == before
    crew("runs", "undo", undone["run_id"])
    assert state(crew.work) == after


def test_checkpoints_go_with_their_run(crew, model, monkeypatch):
    monkeypatch.setattr(pruning, "FRESH", -1)
    old, new = ran(crew, model, "echo first > a"), ran(crew, model, "echo second > b", "echo third > a")
    crew.home.db.execute(runs.delete().where(runs.c.id == old))
    pruning.prune(crew.home)
    assert [path.name for path in crew.path.glob("checkpoints/runs/*")] == [new]
    assert sorted(map(Path.read_text, crew.path.glob("checkpoints/folders/*/files/*"))) == ["second\n", "third\n"]
    assert "-first\n+third" in crew("runs", "diff", new).out
    shutil.rmtree(crew.path / "checkpoints")
    assert "has been pruned" in crew("runs", "undo", new).err
