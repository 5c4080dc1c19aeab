import json
import signal

import pytest
from sqlalchemy import select

from nightcrew.jobs import jobs
from nightcrew.jobs.importers import storing
from nightcrew.jobs.importers.tables import imports, staged_jobs
from tests.support.crew import eventually

COUNT = 2 * storing.STEP + 50
# The real command, killed as it is about to call a function for the nth time.
KILLED_AT = """
import itertools, os, sys
from nightcrew.cli.main import invoke
from nightcrew.jobs.importers import storing
real, calls = getattr(storing, sys.argv[1]), itertools.count(1)
def dying(*args, **options):
    if next(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
    return real(*args, **options)
setattr(storing, sys.argv[1], dying)
invoke(["cron", "import", "jobs.json"])
"""


def killed_import(crew, function, call):
    """A chain, last link first, whose head replaces a stored job."""
    crew("cron", "add", "--name", "0", "--schedule", "@yearly", "--script", "old")
    entries = [{"name": n, "after": str(n - 1), "script": "new"} for n in range(COUNT - 1, 0, -1)]
    (crew.work / "jobs.json").write_text(json.dumps([*entries, {"name": 0, "schedule": "@yearly", "script": "new"}]))
    assert crew.spawn(function, call, program=("-c", KILLED_AT)).wait() == -signal.SIGKILL
    assert left_over(crew)


def left_over(crew):
    return [*crew.home.db.rows(select(imports)), *crew.home.db.rows(select(staged_jobs).limit(1))]


@pytest.mark.parametrize("call", [2, 4])
def test_an_import_killed_before_it_is_decided_leaves_nothing(crew, call):
    killed_import(crew, "_still_staging", call)
    assert [job["script"] for job in crew.json("cron", "list")] == ["old"]
    assert not left_over(crew)


@pytest.mark.both_databases
@pytest.mark.parametrize("heir", ["command", "daemon"])
def test_an_import_killed_once_decided_is_completed(crew, heir):
    killed_import(crew, "_put", storing.STEP + 10)
    assert 1 < len(jobs.everything(crew.home)) < COUNT
    if heir == "daemon":
        crew.daemon()
        eventually(lambda: not left_over(crew))
    assert [job["script"] for job in crew.json("cron", "list")] == ["new"] * COUNT
    found = {int(job.name): job for job in jobs.everything(crew.home)}
    assert [found[n].follows for n in range(1, COUNT)] == [found[n].id for n in range(COUNT - 1)]
    assert not left_over(crew)


def test_a_cycle_through_stored_jobs_is_refused_and_a_chain_can_be_turned_round(crew):
    def load(*entries):
        return crew("cron", "import", "-", stdin=json.dumps([each | {"script": "x"} for each in entries]).encode())

    load({"name": "a", "schedule": "@daily"}, {"name": "b", "after": "a"})
    assert "cycle: a after b after a" in load({"name": "a", "after": "b"}).err
    assert "Unknown job 'c'" in load({"name": "a", "after": "c"}).err
    assert load({"name": "a", "after": "b"}, {"name": "b", "schedule": "@daily"}).code == 0
    a, b = jobs.everything(crew.home)
    assert (a.follows, b.follows) == (b.id, None)
