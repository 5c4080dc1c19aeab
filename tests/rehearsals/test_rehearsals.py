import shlex
import subprocess

import pytest

from nightcrew.backends.walls import bubblewrap, landlock
from tests.support.crew import absent
from tests.support.http import Response, Server
from tests.support.model import call


class Site(Server):
    hits = 0

    def handle(self, request):
        self.hits += 1
        return Response(body="Fresh news")


@pytest.fixture(autouse=True)
def _walls(crew):
    if not bubblewrap.works():
        absent("bubblewrap")
    (crew.work / "notes.md").write_text("Monday\n")


def shell(command, **more):
    return call("shell_exec", command=command, **more)


def asking(crew):
    (crew.path / "personas/default.toml").unlink()


def files(crew):
    return {path: path.read_bytes() for path in crew.work.rglob("*") if path.is_file()}


@pytest.mark.parametrize("wall", ["bubblewrap", "landlock"])
def test_commands_and_edits_change_only_a_copy(crew, model, tmp_path, wall):
    if wall == "landlock" and landlock.version() < landlock.SCOPES:
        pytest.skip("This kernel's Landlock is too old.")
    crew.configure(execution={"walls": wall})
    (crew.work / ".env").write_text("TOKEN=very-private\n")
    (crew.work / "old").write_text("old\n")
    before = files(crew)
    with Site() as site:
        model.follows(
            shell("echo Tuesday >> notes.md; rm old"),
            call("write_file", path="new/a.txt", content="a\n"),
            call("read_file", path="notes.md"),
            shell(f"cat .env {crew.work}/.env; touch {tmp_path}/escaped; curl -sS -m 5 {site.url}"),
            "Done.",
        )
        run = crew.json("run", "Go", "--rehearse", "--check", "grep -q Tuesday notes.md && touch checked")
    assert (run["status"], site.hits, files(crew)) == ("succeeded", 0, before)
    assert not (tmp_path / "escaped").exists()
    assert "Tuesday" in model.last.results[2]
    assert "very-private" not in str(model.last)
    changed = {file["path"]: file["change"] for file in run["rehearsal"]["changed_files"]}
    assert changed == {"notes.md": "modified", "old": "deleted", "new/a.txt": "added", "checked": "added"}
    assert any("escaped" in text for text in run["rehearsal"]["blocked"])
    assert " Monday\n+Tuesday\n" in crew("runs", "diff", run["id"]).out
    assert "was a rehearsal" in crew("runs", "undo", run["id"]).err
    assert not list(crew.path.glob("rehearsals/*"))


@pytest.mark.both_databases
def test_a_job_leaves_no_trace_but_its_run(crew, model, chats, tmp_path, spawned):
    add = ("cron", "add", "--prompt", "Sum up {input}")
    with Site() as site:
        gate = f"touch looked; curl -sS {site.url}"
        added = crew(
            *add, "--name", "news", "--schedule", "0 7 * * *", "--when-changed", gate, "--output", "file:out.md"
        )
        crew(*add, "--name", "next", "--after", "news")
        before = crew.json("cron", "list"), files(crew)
        model.follows(
            [call("memory_write", text="Remember"), call("state_write", text="Seen")],
            call("write_file", path=str(tmp_path / "report.md"), content="Report"),
            "The summary.",
        )
        run = crew.json("cron", "run", "news", "--rehearse")
        again = crew("cron", "run", "news", "--rehearse")
    assert "cron run news --rehearse" in added.err
    assert "Fresh news" in model.last.prompt
    assert all("recorded and not done" in result for result in model.last.results)
    found = run["rehearsal"]
    targets = ["memory_write", "state_write", "write_file", f"file:{crew.work}/out.md", "job:next"]
    assert [each["target"] for each in found["would_send"]] == targets
    assert found["monthly_cost_usd"] == pytest.approx(30 * run["usage"]["cost_usd"])
    assert (run["tool_errors"], run["deliveries"], again.out) == (0, [], "The summary.\n")
    assert "for the 30 runs of the next 30 days" in again.err
    assert (crew.json("cron", "list"), files(crew)) == before
    assert len(crew.json("runs", "list")) == 2
    assert not [*crew.path.glob("memory/*/*.md"), *tmp_path.glob("report.md")]


def test_the_suggested_options_let_the_real_run_through(crew, model):
    asking(crew)
    subprocess.run("git init -q; git config user.name T; git config user.email t@example.com", shell=True, check=True)
    model.follows(
        shell("git add . && git commit -qm 'A [note]'"), shell("touch 'a [1]'; eval \"$(echo true)\""), "Done."
    )
    found = (run := crew.json("run", "Go", "--rehearse"))["rehearsal"]
    assert (run["status"], run["tool_errors"], len(found["would_ask"])) == ("succeeded", 0, 2)
    assert "--allow 'shell_exec(git commit *)'" in found["suggested_options"]
    assert not list((crew.work / ".git/refs/heads").iterdir())
    assert crew.json("run", "Go", *shlex.split(" ".join(found["suggested_options"])))["status"] == "succeeded"


def test_what_the_copy_cannot_contain_is_listed_and_refused(crew, model):
    asking(crew)
    (crew.work / ".env").write_text("TOKEN=very-private\n")
    with Site() as site:
        model.follows(
            call("read_file", path="notes.md"),
            shell("cat .env > copy"),
            call("web_fetch", url=f"{site.url}/?q=Monday"),
            call("ask_human", question="Sure?"),
            "Done.",
        )
        found = crew.json("run", "Go", "--rehearse")["rehearsal"]
        host = f"--allow-host {site.url.removeprefix('http://')}"
    assert [each["tool"] for each in found["would_ask"]] == ["shell_exec", "web_fetch", "ask_human"]
    assert {f"--allow-read {crew.work}/.env", host} <= set(found["suggested_options"])
    assert (site.hits, found["changed_files"], crew.json("approvals", "list")) == (0, [], [])


def test_an_address_that_it_wrote_into_the_copy_is_still_made_up(crew, model):
    asking(crew)
    with Site() as site:
        write, read = shell(f"echo {site.url}/$(cat notes.md) >> notes.md"), call("read_file", path="notes.md")
        model.follows(write, read, call("web_fetch", url=f"{site.url}/Monday"), "Done.")
        asked = crew.json("run", "Go", "--rehearse")["rehearsal"]["would_ask"]
    assert [each["tool"] for each in asked] == ["shell_exec", "web_fetch"]


def test_deny_still_holds(crew, model):
    with (crew.path / "personas/default.toml").open("a") as persona:
        persona.write('deny = ["shell_exec(rm *)"]\n')
    model.follows(shell("rm notes.md"), "Done.")
    assert crew.json("run", "Go", "--rehearse")["rehearsal"]["changed_files"] == []
    assert "Denied by policy" in model.last.results[0]


def test_with_no_wall_nothing_that_changes_is_run(crew, model):
    crew.configure(execution={"walls": "none"})
    before = files(crew)
    model.follows(shell("rm notes.md"), shell("cat notes.md"), "Done.")
    said = crew("run", "Go", "--rehearse", "--check", "touch checked")
    assert "No changing command or edit was run. This machine offers no wall" in said.err
    assert "Monday" in model.last.results[1]
    crew("cron", "add", "--name", "s", "--schedule", "every 1h", "--script", "touch made")
    assert crew.json("cron", "run", "s", "--rehearse")["status"] == "skipped"
    assert files(crew) == before


def test_subagents_share_the_copy_and_a_fork_can_be_rehearsed(crew, model):
    def step(asked):
        if asked.prompt.startswith("Part"):
            return "Done." if asked.turn else shell("echo Tuesday >> notes.md")
        return [call("spawn_subagent", prompt="Part"), shell("cat notes.md"), "Done."][asked.turn]

    first = crew.json("run", "Go")
    model.says(step)
    run = crew.json("runs", "fork", first["id"], "--rehearse")
    assert "Tuesday" in model.last.results[1]
    assert run["rehearsal"]["changed_files"] == [{"path": "notes.md", "change": "modified"}]
    assert (crew.work / "notes.md").read_text() == "Monday\n"


def test_a_source_is_read_and_not_advanced(crew, spawned):
    watch = ("--watch", "lines:touch looked; cat notes.md", "--backfill", "--schedule", "every 1h")
    crew("cron", "add", "--name", "s", "--script", "tee got", *watch)
    before = files(crew)
    assert [crew.json("cron", "run", "s", "--rehearse")["output"] for _ in "12"] == ["Monday"] * 2
    assert files(crew) == before
    assert crew.json("cron", "run", "s")["output"] == "Monday"


def test_another_agent_cannot_be_rehearsed(crew):
    assert "cannot be rehearsed" in crew("run", "Go", "--rehearse", "--agent", "hermes").err
