from concurrent.futures import ThreadPoolExecutor

import pytest

from nightcrew.memory.store import Memory
from tests.support.model import call

pytestmark = pytest.mark.both_databases


def test_a_persons_edit_and_a_runs_both_stand_with_history(crew, model):
    memory = Memory(crew.home)
    memory.write("- Port 80", None, "test")

    def person_appends(asked):
        with memory.path.open("a") as file:
            file.write("- From a person\n")
        return call("memory_write", text="- Port 443", replaces="- Port 80")

    model.says(call("memory_read"), person_appends, "Done.")
    run = crew.json("run", "Go")
    assert memory.path.read_text() == "- Port 443\n- From a person\n"
    assert [version["author"] for version in crew.json("memory", "history")] == [f"run {run['id']}", "person", "test"]
    assert crew("memory", "restore", 10**20).code == 2
    crew("memory", "restore", 1)
    assert memory.path.read_text() == "- Port 80\n"
    assert len(crew.json("memory", "history")) == 4


def test_replacing_what_is_not_there_changes_nothing(crew, model):
    model.says(call("memory_write", text="new", replaces="old"), "Done.")
    assert crew.json("run", "Go")["tool_errors"] == 1
    assert crew.json("memory", "history") == []


def test_an_edit_of_a_stale_copy_is_merged(crew):
    memory = Memory(crew.home)
    memory.write("one\ntwo", None, "test")
    memory.write("three", None, "test")
    memory.path.with_name(".version").write_text("1")  # as if the worker had died before it copied version 2 out
    memory.path.write_text("two\nmine\n")
    assert memory.read() == "two\nthree\nmine\n"


def test_a_deleted_copy_comes_back(crew):
    memory = Memory(crew.home)
    memory.write("kept", None, "test")
    memory.path.unlink()
    assert (memory.read(), memory.path.read_text()) == ("kept\n", "kept\n")


def test_racing_writers_lose_nothing(crew):
    _ = crew.home.db
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: Memory(crew.home).write(f"note {n}", None, "test"), range(20)))
    assert sorted(Memory(crew.home).read().splitlines()) == sorted(f"note {n}" for n in range(20))


def test_a_jobs_section_is_replaced_and_what_follows_it_stays(crew):
    memory = Memory(crew.home)
    memory.set_section("digest", "## A heading inside\nMonday", "test")
    memory.write("A later note", None, "test")
    memory.set_section("digest", r"Tuesday \1", "test")
    assert memory.read() == "## digest\nTuesday \\1\n<!-- end of digest -->\nA later note\n"


def test_namespaces_are_apart_and_cannot_leave_their_folder(crew, model):
    model.says(call("memory_write", text="Deploys are on Friday"), "Done.")
    crew("run", "Go", "--memory", "ops")
    assert crew.json("memory", "search", "friday") == []
    assert crew("memory", "search", "friday", "--namespace", "ops").out == "Deploys are on Friday\n"
    assert crew("run", "Go", "--memory", "../x").code == 2
