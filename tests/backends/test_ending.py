"""What a killed worker leaves is ended, though its environment says nothing of where it came from."""

import subprocess

from nightcrew.backends.ending import Leaders
from tests.support.crew import eventually, is_running, written
from tests.support.model import call

# Like a real agent, it gives a command a session of its own, and exits when its input ends.
AGENT = "setsid env -i /bin/sh -c 'echo $$ > pid; exec sleep 600' & read _"
WORKER = f"""
import asyncio, os
from nightcrew.external.acp.child import started

async def work():
    async with started(["/bin/sh", "-c", {AGENT!r}], os.environ):
        open("guarded", "w").close()
        await asyncio.Event().wait()

asyncio.run(work())
"""


def test_an_agents_command_ends_with_the_worker(crew):
    worker = crew.spawn(program=("-c", WORKER))
    pid = eventually(lambda: (crew.work / "guarded").exists() and written(crew.work / "pid"))
    worker.kill()
    eventually(lambda: not is_running(pid))


def test_a_command_that_dropped_its_marks_is_ended_before_its_run_goes_on(crew, model):
    command = "echo $$ > pid; exec env -i /bin/sh -c 'echo > clean; exec sleep 600'"
    model.says(call("shell_exec", command=command), lambda _: f"Running: {is_running(pid)}")
    worker = crew.spawn("run", "Go")
    eventually(lambda: written(crew.work / "clean") and any(map(written, crew.path.glob("scratch/*.sessions"))))
    pid = written(crew.work / "pid")
    worker.kill()
    worker.wait()
    assert crew.json("runs", "resume", crew.run_with("interrupted")["id"])["output"] == "Running: False"
    assert not list(crew.path.glob("scratch/*"))


def test_another_process_under_the_same_id_is_not_taken_for_it(tmp_path):
    leaders = Leaders(tmp_path / "sessions")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        leaders.add(process.pid, "a tag")
        assert (leaders.alive("a tag"), leaders.alive("another")) == ([process.pid], [])
        leaders.path.write_text(f"{process.pid} 12.34 a tag\n")
        assert leaders.alive() == []
