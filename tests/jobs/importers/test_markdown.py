import pytest

from nightcrew.jobs import jobs
from tests.support.crew import Crew


@pytest.fixture
def folder(crew):
    (crew.work / "jobs").mkdir()
    return crew.work / "jobs"


def put(folder, name, front="schedule: '@daily'", prompt="Say hello."):
    (folder / f"{name}.md").write_text(f"---\n{front}\n---\n{prompt}\n")


def load(crew, *arguments):
    return {job["name"]: job["action"] for job in crew.json("cron", "import", *arguments)}


def status(crew, name):
    return jobs.find(crew.home, name).status


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_a_job_however_it_was_saved(crew, folder, encoding):
    text = "\n--- \nschedule: 0 9 * * *\ncwd: ..\nmax-cost: 1\n---\n\n# Café\n\n---\nkey: a # b\n"
    (folder / "hello.md").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    for other in ("README.md", "._hello.md", "notes.txt"):
        (folder / other).write_text("Not a job.")
    assert load(crew, folder) == {"hello": "added"}
    run = jobs.find(crew.home, "hello").spec.run
    assert (run.prompt, run.cwd, run.max_cost) == ("# Café\n\n---\nkey: a # b", str(crew.work), 1)
    assert load(crew, folder / "hello.md") == {"hello": "unchanged"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Say hello.", "bad.md:1: It has no front matter"),
        ("---\nschedule: '@daily'\nSay hello.", "no front matter"),
        ("---\nschedul: '@daily'\n---\nHi", "schedule"),
        ("---\nschedule: '@daily'\nmodel:\n---\nHi", "bad.md:3"),
        ("---\nschedule: '@daily'\nscript: ls\n---\nHi", "Keep one"),
        ("---\nname: good\nschedule: '@daily'\n---\nHi", "names the job 'good' too"),
    ],
)
def test_a_mistake_names_its_file_and_changes_nothing(crew, folder, text, words):
    put(folder, "good")
    (folder / "bad.md").write_text(text)
    ran = crew("cron", "import", folder, "--prune")
    assert (ran.code, words in ran.err, "bad.md" in ran.err, jobs.everything(crew.home)) == (2, True, True, [])


def test_a_dry_run_shows_a_diff_by_field(crew, folder):
    put(folder, "a", prompt="One\nTwo")
    put(folder, "b")
    load(crew, folder)
    before = jobs.everything(crew.home)
    put(folder, "a", "schedule: '@hourly'\nretries: 2", "One\nThree")
    (folder / "b.md").unlink()
    lines = [line.strip() for line in crew("cron", "import", folder, "--dry-run", "--prune").out.splitlines()]
    assert {"schedule: @daily → @hourly", "retries: (not set) → 2", "-Two", "+Three", "removed    b"} <= set(lines)
    assert jobs.everything(crew.home) == before


@pytest.mark.both_databases
def test_prune_removes_only_what_came_from_that_place(crew, folder, tmp_path):
    crew("cron", "add", "--name", "mine", "--schedule", "@daily", "--prompt", "x")
    put(tmp_path, "elsewhere")
    put(folder, "first")
    put(folder, "second", "after: first")
    load(crew, tmp_path), load(crew, folder)
    (folder / "first.md").unlink()
    assert "as it starts 'second'" in crew("cron", "import", folder, "--prune").err
    assert "--prune needs a folder" in crew("cron", "import", folder / "second.md", "--prune").err
    assert load(crew, folder) == {"second": "unchanged"}
    (folder / "second.md").unlink()
    assert load(crew, folder / ".." / "jobs", "--prune") == {"second": "removed", "first": "removed"}
    assert [job.name for job in jobs.everything(crew.home)] == ["elsewhere", "mine"]


def test_a_persons_pause_stays_and_the_files_own_goes_with_its_line(crew, folder):
    def after_import(line):
        put(folder, "a", f"schedule: '@daily'\n{line}")
        load(crew, folder)
        return status(crew, "a")

    assert [after_import(line) for line in ("paused: true", "", "skill: absent", "")] == ["paused", "active"] * 2
    crew("cron", "pause", "a")
    lines = ("retries: 1", "skill: absent", "", "paused: false")
    assert [after_import(line) for line in lines] == ["paused", "paused", "paused", "active"]


def test_an_export_holds_no_path_of_this_machine_and_comes_back_the_same(crew, tmp_path, model):
    (crew.work / "notes.txt").write_text("Notes")
    paths = ("--context", crew.work / "notes.txt", "--output", f"log,file:{crew.work}/out.md", "--workdir", crew.work)
    for name, *flags in [
        ("a", "--schedule", "every 90m", "--prompt", "Two\n---\nlines\n", "--timeout", "90", *paths),
        ("README", "--after", "a", "--script", "echo a\n---\necho 'b' # c", "--retries", "2", "--paused"),
    ]:
        assert crew("cron", "add", "--name", name, *flags).code == 0
    assert crew("cron", "export", crew.work / "jobs").err == ""
    written = {file.name: file.read_text() for file in (crew.work / "jobs").iterdir()}
    assert str(tmp_path) not in str(written)
    assert load(crew, crew.work / "jobs") == {"a": "unchanged", "README": "unchanged"}
    other = Crew(tmp_path / "other", model.url)
    (other.work / "notes.txt").write_text("Notes")
    assert load(other, (crew.work / "jobs").rename(other.work / "jobs")) == {"a": "added", "README": "added"}
    run = jobs.find(other.home, "a").spec.run
    assert (run.local_path(run.context[0]), status(other, "a")) == (other.work / "notes.txt", "active")
    other("cron", "export", other.work / "again")
    assert {file.name: file.read_text() for file in (other.work / "again").iterdir()} == written
