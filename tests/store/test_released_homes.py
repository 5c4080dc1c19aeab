"""What users stored with a released version opens, whole, in this one.

Each folder under `homes` was written by the version that released its format, and is never edited afterwards.
`python -m tests.store.write_home` writes the one for today's format.
"""

import json
import shutil
from contextlib import closing
from itertools import product
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from nightcrew.budget.ledger import ledger
from nightcrew.jobs import jobs
from nightcrew.locks import try_lock
from nightcrew.ops.backup import MANIFEST, TABLES
from nightcrew.policy import grants
from nightcrew.recall import search as recall
from nightcrew.store.driver import sqlite3
from nightcrew.store.schema import FORMAT, metadata
from tests.support.crew import written
from tests.support.model import call

HOMES = Path(__file__).with_name("homes")
PLACES = ("sqlite", "postgres", "backup to sqlite", "backup to postgres")

KILLED_AT_THE_LAST_STEP = """
import os, sqlalchemy
from nightcrew.cli.main import main
sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute",
    lambda *seen: seen[2].startswith("UPDATE alembic_version") and os.kill(os.getpid(), 9))
main()
"""


@pytest.fixture(params=product(sorted(HOMES.iterdir()), PLACES), ids=lambda param: f"{param[0].name}-{param[1]}")
def released(request, crew):
    folder, place = request.param
    if place.endswith("postgres"):
        url = request.getfixturevalue("postgres").new_database()
        (config := crew.path / "config.yaml").write_text(json.dumps({"database_url": url}))
    if place == "postgres":
        shutil.copytree(folder / "files", crew.path, dirs_exist_ok=True)
        config.write_text(json.dumps(json.loads(config.read_text()) | {"database_url": url}))
        with psycopg.connect(url) as connection:
            connection.execute((folder / "postgres.sql").read_text())
    elif place == "sqlite":
        put_home(folder, crew.path)
    else:
        put_home(folder, saved := crew.work / "saved")
        (saved / "nightcrew.db").rename(saved / TABLES)
        bare = json.dumps({"format": folder.name, "created_at": "2026-12-01T00:00:00+00:00"})
        (saved / MANIFEST).write_text(written(folder / MANIFEST) or bare)
        restored = crew("restore", shutil.make_archive(saved, "zip", saved))
        assert restored.code == 0, restored.err
    crew.config["database_url"] = url if place.endswith("postgres") else None
    return folder


def put_home(folder, path):
    shutil.copytree(folder / "files", path, dirs_exist_ok=True)
    with closing(sqlite3.connect(path / "nightcrew.db")) as connection:
        connection.executescript((folder / "nightcrew.sql").read_text())


def holds(found, expected):
    """A later version may say more, but nothing else."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


def test_each_format_has_its_home():
    assert {f"{number + 1:04}" for number in range(int(FORMAT))} == {path.name for path in HOMES.iterdir()}


def test_its_schema_becomes_that_of_a_new_database(crew, released):
    crew.home.define_tables()
    with crew.home.db.write() as connection:
        declared = {"include_name": lambda name, *_: "run_words_search" not in (name or "")}  # the index is raw SQL
        assert compare_metadata(MigrationContext.configure(connection, opts=declared), metadata) == []


def test_it_shows_all_that_it_showed(crew, released):
    for command, expected in json.loads((released / "shown.json").read_text()).items():
        for job in expected if command == "cron list" else ():
            job |= {"overlap": "queue"} if job["after"] and job["overlap"] == "skip" else {}  # a changed default
        assert holds(crew.json(*command.split()), expected), command
    for run in crew.json("runs", "list", "--status", "succeeded"):
        found = crew.json("runs", "search", f"{run['prompt']} {run['output']}", "--status", "succeeded")
        assert run["id"] in [match["id"] for match in found]
    assert recall.search(crew.home, run["prompt"] or run["output"], memory="default")


def test_its_runs_and_jobs_go_on(crew, model, released):
    crew.configure()  # the stand-in model has another port today
    model.says(call("memory_read"), "Gone on.")
    [parked] = crew.json("runs", "list", "--status", "waiting")
    crew("approvals", "answer", crew.json("approvals", "list")[0]["id"], "Blue")
    assert crew.json("runs", "wait", parked["id"])["output"] == "Gone on."
    assert model.last.results[-2:] == ["Blue", "The cat is called Tom.\n"]
    assert crew("cron", "run", "standup").code == 0
    assert crew("audit", "verify").code == 0


def test_an_upgrade_waits_for_an_older_daemon_and_a_killed_one_changes_nothing(crew):
    put_home(HOMES / "0001", crew.path)
    with try_lock(crew.path / "daemon.lock"):
        assert "an older nightcrew is still working" in crew("runs", "list").err
    before = (crew.path / "nightcrew.db").read_bytes()
    assert crew.spawn("runs", "list", program=("-c", KILLED_AT_THE_LAST_STEP)).wait(60) == -9
    with closing(sqlite3.connect(crew.path / "nightcrew.db")) as connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]
    assert (crew.path / "nightcrew.db").read_bytes()[100:] == before[100:]  # the header tells of the journal mode
    assert holds(crew.json("runs", "list"), json.loads((HOMES / "0001/shown.json").read_text())["runs list"])


def test_jobs_are_known_by_id_and_those_that_now_queue_are_named(crew):
    put_home(HOMES / "0001", crew.path)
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
