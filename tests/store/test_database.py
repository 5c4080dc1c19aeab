import resource
import sqlite3
from contextlib import closing

from alembic.config import Config
from alembic.script import ScriptDirectory

from nightcrew.store.schema import FORMAT
from tests.support.model import call


def test_the_format_is_the_newest_migration():
    config = Config()
    config.set_main_option("script_location", "nightcrew.store:migrations")
    assert ScriptDirectory.from_config(config).get_current_head() == FORMAT


def test_many_commands_at_once_on_a_new_home(crew):
    env = {"NIGHTCREW_HOME": str(crew.work / "new")}
    adding = [
        crew.spawn("cron", "add", "--name", f"j{n}", "--schedule", "@daily", "--prompt", "Go", env=env)
        for n in range(6)
    ]
    assert [process.wait(120) for process in adding] == [0] * 6
    assert len(crew.json("--home", crew.work / "new", "cron", "list")) == 6
    assert (crew.work / "new").stat().st_mode & 0o777 == 0o700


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
    room = (crew.path / "nightcrew.db").stat().st_size + 300_000
    process = crew.spawn("run", "Go", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert "free space" in errors.splitlines()[-1]
    stopped, earlier = crew.json("runs", "list")
    assert (stopped["status"], earlier["status"]) == ("interrupted", "succeeded")
    assert crew.json("runs", "resume", stopped["id"])["status"] == "succeeded"
    assert (crew.work / "effects").read_text() == "x\n"
