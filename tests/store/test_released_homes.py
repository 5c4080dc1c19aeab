"""What users stored with a released version opens, whole, in this one.

Each folder under `homes` was written by the version that released its format, and is never edited afterwards.
`python -m tests.store.write_home` writes the one for today's format.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from nightcrew.budget.ledger import ledger
from nightcrew.policy import grants
from nightcrew.schedule import jobs
from nightcrew.store.driver import sqlite3
from nightcrew.store.schema import FORMAT, metadata
from tests.support.model import call

HOMES = Path(__file__).with_name("homes")


@pytest.fixture(params=sorted(path.name for path in HOMES.iterdir()))
def released(request, crew):
    folder = HOMES / request.param
    shutil.copytree(folder / "files", crew.path, dirs_exist_ok=True)
    with closing(sqlite3.connect(crew.path / "nightcrew.db")) as connection:
        connection.executescript((folder / "nightcrew.sql").read_text())
    return folder


def holds(found, expected):
    """A later version may say more, but nothing else."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


def test_each_earlier_format_has_its_home():
    assert {f"{number:04}" for number in range(1, int(FORMAT))} <= {path.name for path in HOMES.iterdir()}


def test_its_schema_becomes_that_of_a_new_database(crew, released):
    assert crew.home.features
    with crew.home.db.write() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_it_shows_all_that_it_showed(crew, released):
    for command, expected in json.loads((released / "shown.json").read_text()).items():
        for job in expected if command == "cron list" else ():
            job |= {"overlap": "queue"} if job["after"] and job["overlap"] == "skip" else {}  # a changed default
        assert holds(crew.json(*command.split()), expected), command


def test_its_runs_and_jobs_go_on(crew, model, released):
    crew.configure()  # the stand-in model has another port today
    model.says(call("memory_read"), "Gone on.")
    [parked] = crew.json("runs", "list", "--status", "waiting")
    crew("approvals", "answer", crew.json("approvals", "list")[0]["id"], "Blue")
    assert crew.json("runs", "wait", parked["id"])["output"] == "Gone on."
    assert model.last.results[-2:] == ["Blue", "The cat is called Tom.\n"]
    assert crew("cron", "run", "standup").code == 0
    assert crew("audit", "verify").code == 0


def test_jobs_are_known_by_id_and_those_that_now_queue_are_named(crew, released):
    with closing(sqlite3.connect(crew.path / "nightcrew.db")) as connection, connection:
        connection.execute(
            "INSERT INTO grants (id, persona, job, tool, subject, granted_by, granted_at) "
            "VALUES ('old', 'default', 'standup', 'shell_exec', 'git push', 'me', 1)"
        )
    assert "while they run: after." in crew.spawn("cron", "list").communicate(timeout=120)[1]
    home, job = crew.home, jobs.find(crew.home, "standup")
    assert [run["job_id"] for run in crew.json("cron", "history", "standup")] == [job.id]
    assert [follower.name for follower in jobs.followers(home, job)] == ["after"]
    assert grants.covers(home, "default", job.id, "shell_exec", "git push")
    assert home.db.values(select(ledger.c.job).where(ledger.c.job_id == job.id)) == ["standup"] * 4
    with pytest.raises(IntegrityError):
        home.db.execute(ledger.update().values(cost=0))
