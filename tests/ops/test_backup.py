import fcntl
import json
import random
import zipfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from nightcrew import locks
from nightcrew.app import open_home
from nightcrew.ops import copying, staging
from nightcrew.ops.backup import MANIFEST, TABLES
from nightcrew.runs import owners
from nightcrew.runs.tables import runs
from tests.support.crew import Crew, eventually
from tests.support.model import KEY, call


@pytest.fixture
def saved(crew, model):
    model.follows(call("memory_write", text="The sky is blue."), "Done.")
    crew("cron", "add", "--name", "news", "--schedule", "@daily", "--prompt", "News?")
    assert crew("cron", "run", "news").code == 0
    tool = crew.path / "skills" / "tidy" / "tidy.sh"
    tool.parent.mkdir(parents=True)
    tool.touch(0o755)
    (tool.parent / "circle").symlink_to(tool.parent)
    assert "holds .env" in crew("backup", "b.zip").out
    return crew.work / "b.zip"


@pytest.fixture
def empty(tmp_path, model):
    made = Crew(tmp_path / "other", model.url)
    for name in ("config.yaml", ".env", "personas/default.toml"):
        (made.path / name).unlink()
    return made


def everything(crew):
    home = open_home(crew.path)
    return {table.name: sorted(map(repr, home.db.rows(select(table)))) for table in copying.tables()}


def rewritten(path, changes):
    with zipfile.ZipFile(path) as old:
        entries = {name: old.read(name) for name in old.namelist()} | changes
    with zipfile.ZipFile(path, "w") as new:
        for name, data in entries.items():
            new.writestr(name, data)


def test_a_restored_home_has_every_row_and_file_and_works(crew, saved, empty):
    assert saved.stat().st_mode & 0o777 == 0o600
    assert empty.json("restore", saved)["set_aside"] is None
    assert everything(empty) == everything(crew)
    for name in ("config.yaml", ".env", "personas/default.toml", "memory/default/MEMORY.md"):
        assert (empty.path / name).read_bytes() == (crew.path / name).read_bytes()
    assert (empty.path / ".env").stat().st_mode & 0o777 == 0o600
    assert (empty.path / "skills/tidy/tidy.sh").stat().st_mode & 0o100
    assert empty.json("cron", "run", "news")["status"] == "succeeded"


def test_env_can_stay_out_and_no_other_file_is_overwritten(crew, saved):
    assert crew.json("backup", saved, "--no-env")["env"] is False
    with zipfile.ZipFile(saved) as archive:
        assert not any(KEY.encode() in archive.read(name) for name in archive.namelist())
    for place in (crew.path / "nightcrew.db", crew.work, "no/folder.zip"):
        assert crew("backup", place).code == 2
    assert len(crew.json("runs", "list")) == 1


def test_data_is_replaced_only_by_force_and_can_be_had_back(crew, saved, empty):
    before = everything(crew)
    crew("run", "Later")
    (crew.path / ".env").write_text("NEW_KEY=rotated-secret\n")
    after = everything(crew)
    assert "--force" in crew("restore", saved).err
    assert everything(crew) == after
    aside = Path(crew.json("restore", saved, "--force")["set_aside"])
    assert everything(crew) == before
    assert {"NEW_KEY", "WORK_KEY"} <= open_home(crew.path).env.variables.keys()
    assert empty("restore", aside / "backup.zip").code == 0
    assert everything(empty) == after


@pytest.mark.parametrize("keep", [0, 4096])
def test_restore_mends_a_damaged_database_and_keeps_the_wreck(crew, saved, empty, keep):
    with zipfile.ZipFile(saved) as archive:
        whole = archive.read("tables.sqlite")
    wreck = whole[:keep] + b"\xff" * (len(whole) - keep)
    (empty.path / "nightcrew.db").write_bytes(wreck)
    assert empty("backup", saved).code == 1
    aside = Path(empty.json("restore", saved)["set_aside"])
    assert (aside / "nightcrew.db").read_bytes() == wreck
    assert everything(empty) == everything(crew)


def test_restore_never_points_a_home_at_the_database_of_another(saved, empty):
    rewritten(saved, {"config.yaml": "# Mine.\ntimezone: Asia/Tokyo\ndatabase_url: postgresql:///elsewhere\n"})
    assert empty("restore", saved).code == 0
    assert (empty.path / "config.yaml").read_text() == "# Mine.\ntimezone: Asia/Tokyo\n"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({MANIFEST: json.dumps({"format": "9999"})}, "newer nightcrew"),
        ({MANIFEST: "[]"}, "damaged"),
        ({TABLES: "not a database" * 99}, "damaged"),
        ({TABLES: ""}, "damaged"),
        ({"skills/../../escaped": "x"}, "no part of a home"),
        ({"daemon.lock": "1"}, "no part of a home"),
        ({"skills/tidy/tidy.sh/inner": "x"}, "damaged"),
    ],
)
def test_a_bad_archive_changes_nothing(saved, empty, changes, words):
    rewritten(saved, changes)
    ran = empty("restore", saved)
    assert (ran.code, words in ran.err) == (2, True), ran.err
    assert {path.name for path in empty.path.iterdir()} == {"personas", "daemon.lock"}


def test_a_cut_or_flipped_backup_is_refused_or_whole(crew, saved, empty):
    whole, chance = saved.read_bytes(), random.Random(1)
    for at in chance.sample(range(len(whole)), 12):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            saved.write_bytes(data)
            ran = empty("restore", saved, "--force")
            assert ran.code == 2 or everything(empty) == everything(crew), ran.err


def test_backups_beside_a_busy_daemon_are_consistent_and_restore_waits_for_it(crew, model, empty):
    crew("cron", "add", "--name", "busy", "--schedule", "every 1s", "--prompt", "Go")
    crew.daemon()
    crew.run_with("succeeded")
    for _ in range(3):
        assert crew("backup", "b.zip").code == 0
        assert empty("restore", "b.zip", "--force").code == 0
        assert empty.home.db.value(select(func.count()).where(runs.c.status == "succeeded"))
        assert all(run["deliveries"] for run in empty.json("runs", "list", "--status", "succeeded"))
    assert "daemon stop" in crew("restore", "b.zip", "--force").err
    assert owners.daemon_runs(crew.home)


def test_a_command_that_looks_for_a_daemon_is_not_taken_for_one(saved, empty, monkeypatch):
    empty.path.mkdir(exist_ok=True)
    with (empty.path / "daemon.lock").open("a") as look:
        fcntl.flock(look, fcntl.LOCK_SH)
        monkeypatch.setattr(locks, "time", SimpleNamespace(sleep=lambda _: look.close()))
        assert empty("restore", saved).code == 0


def test_a_home_moves_to_postgres_and_back_with_nothing_lost(crew, saved, empty, postgres):
    before, url = everything(crew), postgres.new_database()
    (empty.path / "config.yaml").write_text(f"database_url: {url}\ndaemon: {{labels: [gpu]}}\n")
    assert empty("restore", saved).code == 0
    assert open_home(empty.path).config.database_url == url
    assert open_home(empty.path).config.daemon.labels == ["gpu"]
    assert everything(empty) == before
    assert empty("restore", saved, "--force").code == 0
    assert empty.json("cron", "run", "news")["status"] == "succeeded"  # its ledger rows need the next serial keys
    assert empty("backup", "from-postgres.zip").code == 0
    assert crew("restore", "from-postgres.zip", "--force").code == 0
    assert not open_home(crew.path).db.shared
    assert everything(crew) == everything(empty) != before


DIES_AT = """
import os, sys
from nightcrew.cli.main import main
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[0]).endswith("%s") and os.kill(os.getpid(), 9))
main()
"""


@pytest.mark.parametrize("sweeper", ["backup", "daemon"])
@pytest.mark.parametrize(("command", "last_step"), [(["backup"], "/draft"), (["restore", "--force"], "/config.yaml")])
def test_what_a_killed_backup_or_restore_leaves_is_swept(saved, empty, command, last_step, sweeper):
    def left():
        return [*saved.parent.glob(".nightcrew-draft-*"), *empty.path.glob(".nightcrew-draft-*")]

    empty.configure()
    assert empty.spawn(*command, saved, program=("-c", DIES_AT % last_step)).wait() == -9
    assert left()
    with closing(empty):
        empty.daemon() if sweeper == "daemon" else empty("backup", empty.work / "elsewhere.zip")
        eventually(lambda: not left())


def test_a_draft_that_is_in_use_is_not_swept(crew):
    with staging.draft_folder(crew.home, crew.work) as folder:
        assert crew("backup", "b.zip").code == 0
        assert folder.exists()
    assert [path.name for path in crew.work.iterdir()] == ["b.zip"]
