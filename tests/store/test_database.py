import asyncio
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import psutil
import psycopg
import pytest
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError

from nightcrew.memory.versions import versions
from nightcrew.store.driver import sqlite3
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.store.postgres import AsyncConnection
from nightcrew.store.schema import FORMAT
from tests.support.crew import eventually
from tests.support.model import call


def test_the_format_is_the_newest_migration():
    config = Config()
    config.set_main_option("script_location", "nightcrew.store:migrations")
    assert ScriptDirectory.from_config(config).get_current_head() == FORMAT


@pytest.mark.both_databases
def test_many_commands_at_once_on_a_new_home(crew):
    add = ("cron", "add", "--schedule", "@daily", "--prompt", "Go")
    adding = [crew.spawn(*add, "--name", f"j{n}") for n in range(6)]
    assert [process.wait(120) for process in adding] == [0] * 6
    assert len(crew.json("cron", "list")) == 6


def test_a_new_home_is_private(crew):
    assert crew.json("--home", crew.work / "new", "cron", "list") == []
    assert (crew.work / "new").stat().st_mode & 0o777 == 0o700


@pytest.mark.both_databases
def test_writers_take_turns_and_a_fault_rolls_back(crew):
    db, rang = crew.home.db, []
    count = select(func.count()).select_from(versions)

    def add_next(_):
        with db.write():
            db.execute(versions.insert().values(namespace="n", version=db.value(count), author="", at=0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_next, range(40)))
    with pytest.raises(ZeroDivisionError), db.write():
        add_next(None)
        db.after_commit(lambda: rang.append(True))
        raise ZeroDivisionError
    assert (db.value(count), rang) == (40, [])


@pytest.mark.both_databases
def test_in_a_shared_commit_a_write_that_fails_takes_no_other_with_it(crew):
    db = crew.home.db

    def add(*numbers):
        for number in numbers:
            db.execute(versions.insert().values(namespace="n", version=number, author="", at=0))

    async def together():
        writes = [lambda: add(1), lambda: add(2, 1), lambda: add(3)]
        return await asyncio.gather(*(in_shared_commit(db, write) for write in writes), return_exceptions=True)

    assert [type(result) for result in asyncio.run(together())] == [type(None), IntegrityError, type(None)]
    assert sorted(db.values(select(versions.c.version))) == [1, 3]


def test_a_commit_that_waits_for_the_server_stalls_no_other_run_and_outlasts_a_cancel(crew, postgres):
    crew.configure(database_url=postgres.new_database())
    db, began, may_end = crew.home.db, threading.Event(), threading.Event()

    def slow():
        db.execute(versions.insert().values(namespace="n", version=1, author="", at=0))
        began.set()
        assert may_end.wait(60)

    async def meanwhile():
        writing = asyncio.create_task(in_shared_commit(db, slow))
        await asyncio.to_thread(began.wait)
        writing.cancel()
        await asyncio.sleep(0)
        assert not writing.done()
        may_end.set()
        await asyncio.wait([writing])
        return writing.cancelled(), db.values(select(versions.c.version))

    assert asyncio.run(meanwhile()) == (True, [1])


def test_an_open_read_of_another_program_stalls_no_writer(crew, monkeypatch):
    monkeypatch.setattr("nightcrew.store.engines.BUSY_SECONDS", 0)
    assert crew.json("cron", "list") == []
    read = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript('BEGIN; SELECT * FROM runs')"
    argv = [sys.executable, "-uc", f"{read}; print(c.in_transaction); sys.stdin.read()", crew.path / "nightcrew.db"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"True\n"
        assert crew("cron", "add", "--schedule", "@daily", "--prompt", "Go", "--name", "j").code == 0


@pytest.mark.parametrize(
    ("kind", "mode"), [("bcachefs", "wal"), ("ecryptfs", "wal"), ("nfs4", "persist"), ("fuse.sshfs", "persist")]
)
def test_only_a_network_file_system_goes_without_wal(crew, monkeypatch, kind, mode):
    mounts = [("/", "ext4"), (str(crew.path), "autofs"), (str(crew.path), kind), (f"{crew.path}/logs", "cifs")]
    listed = [SimpleNamespace(mountpoint=place, fstype=name) for place, name in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    assert crew.home.db.value(text("PRAGMA journal_mode")) == mode


def test_a_blocked_event_loop_leaves_no_connection_half_made(postgres):
    """Such a connection would keep the server from stopping, and so from coming back."""
    url = postgres.new_database()

    async def connect_and_block():
        connecting = asyncio.create_task(AsyncConnection.connect(url, application_name="late"))
        await asyncio.sleep(0)
        with psycopg.connect(url, autocommit=True) as other:
            eventually(lambda: other.execute("SELECT 1 FROM pg_stat_activity WHERE application_name = 'late'").rowcount)
        async with await connecting as connection:
            return await (await connection.execute("SELECT 7")).fetchone()

    assert asyncio.run(connect_and_block()) == (7,)


def test_a_server_that_is_not_there_is_named_without_its_password(crew, model):
    model.stop()
    crew.configure(database_url=f"postgresql://crew:a-long-password@127.0.0.1:{model.port}/x")
    ran = crew("runs", "list")
    assert (ran.code, "database_url" in ran.err, "a-long-password" in ran.err) == (1, True, False)


def test_a_damaged_database_is_named_and_left_alone(crew):
    (crew.path / "nightcrew.db").write_bytes(b"not a database" * 500)
    ran = crew("runs", "list")
    assert ran.code == 1
    assert "damaged" in ran.err
    assert crew("doctor").code == 1
    assert (crew.path / "nightcrew.db").read_bytes() == b"not a database" * 500


def test_a_database_from_a_newer_version_is_refused(crew):
    crew("runs", "list")
    with closing(sqlite3.connect(crew.path / "nightcrew.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "Upgrade nightcrew" in crew("runs", "list").err


def test_a_full_disk_is_named_and_the_run_goes_on_later(crew, model):
    crew("run", "Earlier")
    model.follows(call("shell_exec", command="echo x >> effects"), "word " * 400_000)
    crew.home.db.value(text("PRAGMA wal_checkpoint(TRUNCATE)"))
    room = (crew.path / "nightcrew.db").stat().st_size + 300_000
    process = crew.spawn("run", "Go", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert "free space" in errors.splitlines()[-1]
    stopped, earlier = crew.json("runs", "list")
    assert (stopped["status"], earlier["status"]) == ("interrupted", "succeeded")
    assert crew.json("runs", "resume", stopped["id"])["status"] == "succeeded"
    assert (crew.work / "effects").read_text() == "x\n"
