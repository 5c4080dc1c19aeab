import json
import signal
import time

import pytest

from tests.support.crew import eventually
from tests.support.model import Say

STUCK = """
import time
from nightcrew.cli import stopping

async def work():
    print(flush=True)
    time.sleep(600)

stopping.PATIENCE = 0.05
stopping.work_then_report(work(), int)
"""


def press_until_it_ends(process):
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.002)


@pytest.mark.parametrize("command", [("run", "Go"), ("batch", "run", "--input", "in.txt", "--prompt", "{item}")])
def test_ctrl_c_again_and_again_still_winds_up_and_reports(crew, model, command):
    (crew.work / "in.txt").write_text("a\nb\nc\n")
    model.says(Say("Late.", delay=600))
    patient = "from nightcrew.cli import main, stopping; stopping.PATIENCE = 600; main.main()"
    process = crew.spawn(*command, "--json", program=("-c", patient))
    eventually(lambda: model.requests)
    press_until_it_ends(process)
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "interrupted")
    assert "Traceback" not in err


def test_a_later_ctrl_c_ends_work_that_is_stuck(crew):
    process = crew.spawn(program=("-c", STUCK))
    process.stdout.readline()
    press_until_it_ends(process)
    assert (process.returncode, process.stderr.read()) == (130, "")
