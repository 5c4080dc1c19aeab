"""What the benchmarks share: a scratch home on a scripted model, and the table of figures."""

import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from nightcrew.cli.common import print_table
from tests.support.crew import Crew
from tests.support.model import ScriptedModel
from tests.support.peers import CACHE, install_afresh

QUICK = "--quick" in sys.argv  # small sizes, to see that a benchmark works; its figures mean little
OURS = CACHE / "nightcrew" / "bin" / "python"


def install_as_a_user_would():
    """In a virtualenv of its own, compiled, with no extras: start-up depends on all three."""
    install_afresh(OURS.parents[1], "--reinstall-package=nightcrew", Path(__file__).parents[1])
    Crew.python = OURS


@contextmanager
def scratch(stand_in=ScriptedModel):
    """A Crew and its model, as the tests have them. The model runs in this process, so measure `crew.spawn`."""
    with tempfile.TemporaryDirectory(prefix="nightcrew-bench-") as folder, stand_in() as model:
        crew = Crew(Path(folder), model.url)
        try:
            yield crew, model
        finally:
            crew.close()


def seconds(start_process):
    """How long a process takes from its start to a clean exit."""
    began = time.perf_counter()
    process = start_process()
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    return time.perf_counter() - began


def family(process):
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def megabytes(process):
    """Of a process and its children together. A page that they share is counted once (PSS)."""
    total = 0
    for each in family(process):
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total / 1e6


def share_of_a_core(process, seconds):
    def used():
        return sum(sum(each.cpu_times()[:4]) for each in family(process))

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def warm(crew):
    """A daemon, once its worker has answered a run."""
    daemon = crew.daemon()
    seconds(lambda: crew.spawn("runs", "wait", crew.json("run", "Warm up.", "--detach")["id"]))
    return daemon


def report(*rows):
    """Each row is (what, the figure in words, the reach in words, whether it is met)."""
    table = [(*words, "met" if met else "MISSED") for *words, met in rows]
    print_table(("figure", "measured", "reach", "verdict"), table)
