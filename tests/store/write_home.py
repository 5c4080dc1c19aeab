"""Writes `homes/FORMAT`: a home with something of every kind in it, and what the commands show of it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

from benchmarks.harness import scratch
from nightcrew.ops.backup import MANIFEST
from nightcrew.store.schema import FORMAT
from nightcrew.text import replace_file
from tests.store.test_released_homes import HOMES
from tests.support.model import call, error
from tests.support.postgres import Postgres

SHOWN = (
    *(f"{group} list" for group in ("runs", "cron", "batch", "approvals", "audit", "deliveries", "board")),
    *("memory history", "bus peers", "audit verify", "cron state chart"),
)
# Our SQLite has no `iterdump`. Python's cannot dump a full-text index, so that is built again from its rows.
DUMP = """
import sqlite3, sys
sqlite3.connect(sys.argv[1]).backup(copy := sqlite3.connect(":memory:"))
[index] = copy.execute("SELECT sql FROM sqlite_master WHERE name = 'run_words_search'").fetchone()
copy.execute("DROP TABLE run_words_search")
print(*copy.iterdump(), f"{index};", "INSERT INTO run_words_search (run_words_search) VALUES ('rebuild');", sep="\\n")
"""
FILES = {
    "personas/ops.toml": '[persona]\nid = "ops"\n[persona.budget]\nlifetime_usd = 5.0\n',
    "skills/greet/SKILL.md": "---\nname: greet\ndescription: How to greet.\n---\nSay hello.\n",
}


def fill(crew, model):
    crew.configure(approvals={"expire_after": "36000d"}, retention="36000d", bus={"name": "me"})
    for name, text in FILES.items():
        replace_file(crew.path / name, text)
    crew("cron", "add", "--name", "standup", "--schedule", "0 9 * * 1-5", "--tz", "Europe/Berlin", "--prompt", "Sum up")
    crew("cron", "add", "--name", "after", "--after", "standup", "--script", "echo done", "--retries", 2)
    crew("cron", "pause", "after")
    model.says(call("memory_write", text="The cat is called Tom."), call("spawn_subagent", prompt="Help"), "Done.")
    crew("cron", "run", "standup")
    crew("batch", "run", "--input", "-", "--prompt", "Say {item}", "--skill", "greet", stdin=b"a\nb\n")
    watch = "--watch", "lines:echo monday", "--backfill", "--workdir", crew.work
    crew("cron", "add", "--name", "chart", "--schedule", "0 7 * * 1", "--prompt", "Draw {input}", *watch)
    (crew.work / "chart.csv").write_text("day,count\nmonday,3\n")
    model.says(call("attach_file", path="chart.csv"), call("state_write", text="Up to Monday."), "Drawn.")
    drawn = crew.json("cron", "run", "chart")["id"]
    model.says(error(401))
    crew("run", "Fail", "--persona", "ops")
    model.says(call("ask_human", question="Which colour?"))
    crew("run", "Paint", "--persona", "ops")
    crew("board", "add", "An idea", "--priority", 3)
    crew("bus", "send", "me", "Hello", "--as", "you")
    return *SHOWN, f"runs files {drawn}"


def dump_from_postgres(saved):
    """The same rows, restored there from a backup."""
    with Postgres() as server, scratch() as (other, _):
        other.configure(database_url=(url := server.new_database()))
        assert other("restore", saved, "--force").code == 0
        dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    return re.sub(r"(?m)^(--.*|\\(un)?restrict .*)\n+", "", dump)


if __name__ == "__main__":
    folder = HOMES / FORMAT
    os.environ["NIGHTCREW_MACHINE"] = "laptop"
    os.chdir("/")
    with scratch() as (crew, model):
        shown = {each: crew.json(*each.split()) for each in fill(crew, model)}
        crew("backup", saved := crew.work / "saved.zip")
        texts = {
            MANIFEST: zipfile.Path(saved, MANIFEST).read_text(),
            "shown.json": json.dumps(shown, indent=1),
            "nightcrew.sql": subprocess.check_output(
                [sys.executable, "-c", DUMP, crew.path / "nightcrew.db"], text=True
            ),
            "postgres.sql": dump_from_postgres(saved),
        }
        for name, text in texts.items():
            replace_file(folder / name, text.replace(str(crew.path.parent), "/home/user"))
        for name in ("config.yaml", "memory/default/MEMORY.md", "memory/default/.version", *FILES):
            (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(crew.path / name, folder / "files" / name)
