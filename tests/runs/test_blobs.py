import random
import time

import pytest
from sqlalchemy import func, select

from nightcrew.app import open_home
from nightcrew.memory.store import Memory
from nightcrew.ops import retention
from nightcrew.runs import blobs, journal
from nightcrew.runs.blobs import Blob, chunks
from nightcrew.runs.entries import Offer

pytestmark = pytest.mark.both_databases


def stored(home):
    return home.db.value(select(func.coalesce(func.sum(func.length(chunks.c.data)), 0)))


def test_bytes_are_stored_once_are_in_a_backup_and_go_with_their_last_run(crew, tmp_path):
    home, data = crew.home, random.Random(1).randbytes(3 * blobs.CHUNK_BYTES + 1)
    for run_id in (crew.json("run", "Go")["id"], crew.json("run", "Go")["id"]):
        with home.db.write():
            blobs.keep(home, run_id, blobs.put(home, data))
    tools = journal.read_last(home, run_id, Offer).tools
    assert (stored(home), b"shell_exec" in blobs.read(home, tools)) == (len(data) + tools.size, True)

    crew("backup", "crew.zip")
    assert crew("--home", tmp_path / "other", "restore", "crew.zip").code == 0
    assert blobs.read(open_home(tmp_path / "other"), Blob.of(data, "image/png", "a.png")) == data

    sum(retention.prune(home, before=0))
    assert stored(home) > len(data)
    sum(retention.prune(home, before=time.time()))
    assert stored(home) == 0


def test_a_small_edit_of_a_large_memory_stores_little(crew):
    memory, dice = Memory(crew.home, "default"), random.Random(1)
    lines = [f"Fact {dice.random()}\n" for _ in range(15_000)]
    memory.write("".join(lines), None, "a test")
    before = stored(crew.home)
    memory.write("Another fact", lines[7000].strip(), "a test")
    assert stored(crew.home) - before < before / 5
    assert [version.text.count("Another") for version in memory.history(2)] == [1, 0]
