"""What checkpoints and rehearsals add to a run, in a repository of 10,000 files."""

import subprocess
import time
from itertools import pairwise
from statistics import median

from benchmarks.harness import QUICK, report, scratch, seconds
from nightcrew.runs import journal, records
from nightcrew.runs.entries import ToolResult, last
from nightcrew.workdirs.checkpoints import Folder
from tests.support.model import call

FILES, ROUNDS, TURNS = (1000, 1, 15) if QUICK else (10_000, 7, 100)


def fill(folder):
    for number in range(FILES):
        (inner := folder / f"package{number // 50}").mkdir(exist_ok=True)
        (inner / f"module{number}.py").write_text(f"value = {number}\n" * 150)
    git = "git -c user.name=Bench -c user.email=bench@example.com -c gc.auto=0"
    subprocess.run(f"git init -q && git add . && {git} commit -qm All && git gc -q", shell=True, cwd=folder, check=True)


def turns(crew, model, command, count, *options):
    """Milliseconds from each request to the next, with the command between them."""
    arrivals = []

    def step(asked):
        arrivals.append(time.perf_counter())
        return call("shell_exec", command=f"{command} {time.time_ns()}") if asked.turn < count else "Done."

    model.says(step)
    seconds(lambda: crew.spawn("run", "Go", "--max-iterations", count + 1, *options))
    return [(later - earlier) * 1000 for earlier, later in pairwise(arrivals)]


def added_to_a_run(crew, model, command):
    """From the first reply to the end, which takes in reading and saving the index. The baseline only reads."""

    def once(line):
        turns(crew, model, line, 1)
        [run] = records.newest(crew.home, limit=1)
        reply = next(entry for entry in journal.read(crew.home, run.id) if entry.kind == "model")
        return (run.finished_at - reply.at) * 1000

    return median(once(command) - once("echo") for _ in range(ROUNDS))


def rehearsal_start(crew, model):
    """From the reply that asks for the first changing command to its result: the copy and the walls lie between."""
    turns(crew, model, "touch", 1, "--rehearse")
    [run] = records.newest(crew.home, limit=1)
    entries = journal.read(crew.home, run.id)
    result = last(ToolResult, entries)
    assert not result.error, result.text
    return result.at - next(entry.at for entry in entries if entry.kind == "model")


def figures():
    with scratch() as (crew, model):
        reading, changing = (median(turns(crew, model, line, TURNS)[1:]) for line in ("echo", "echo >log"))
        yield "A changing turn in a small folder", f"{changing:.1f} ms; one that reads, {reading:.1f} ms", "", True
    with scratch() as (crew, model):
        fill(crew.work)
        turns(crew, model, "echo", 1)
        paid = (crew.path / "checkpoints").exists()
        yield "A run that changes nothing", "a checkpoint" if paid else "no checkpoint", "nothing", not paid
        began, folder = time.perf_counter(), Folder(crew.home, crew.work.resolve())
        folder.before()
        folder.close()
        yield f"The first checkpoint of {FILES:,} files", f"{time.perf_counter() - began:.2f} s", "", True
        added = added_to_a_run(crew, model, "touch")
        yield "What later ones add to a run with one changing command", f"{added:.0f} ms", "150 ms", added <= 150
        start = median(rehearsal_start(crew, model) for _ in range(ROUNDS))
        yield "A rehearsal's first changing command", f"{start:.2f} s", "1 s", start <= 1


if __name__ == "__main__":
    report(*figures())
