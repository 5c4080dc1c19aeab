"""From a press of Approve until its run asks the model again: with a warm worker, and from rest."""

import time
from statistics import median

import psutil

from benchmarks.harness import QUICK, report, scratch
from tests.support.apps.discord import Discord
from tests.support.apps.slack import Slack
from tests.support.apps.telegram import Telegram
from tests.support.crew import eventually
from tests.support.model import call


def until(condition):
    while not condition():
        time.sleep(0.002)
    return time.perf_counter()


def press(crew, model, app, at_rest):
    """The seconds until it is acknowledged, and until the run has gone on."""
    crew("run", "Go", "--detach", "--workdir", crew.work)
    [notice] = eventually(lambda: [each for each in app.shown if each.buttons])
    eventually(at_rest)
    asked, acknowledged, began = len(model.requests), app.acknowledged, time.perf_counter()
    app.press(notice, notice.buttons["Approve"])
    times = until(lambda: app.acknowledged > acknowledged) - began, until(lambda: len(model.requests) > asked) - began
    eventually(lambda: not notice.buttons)
    return times


def measure(app, rest_after, reach):
    with scratch() as (crew, model), app:
        (crew.path / "personas/default.toml").unlink()
        crew.configure(channels={app.name: app.settings}, approvals={"notify": f"notify:{app.name}"})
        crew.configure(daemon={"rest_after": rest_after})
        model.follows(call("shell_exec", command="touch .made"), "Done.")
        daemon, rests = crew.daemon(), reach > 1
        app.await_listener()

        def at_rest():
            return not rests or not psutil.Process(daemon.pid).children()

        times = [press(crew, model, app, at_rest) for _ in range(1 if QUICK else 5)]
    acknowledged, resumed = map(median, zip(*times, strict=True))
    figure = f"{resumed:.2f} s, acknowledged in {acknowledged:.2f} s"
    return f"{app.name}{', from rest' * rests}", figure, f"{reach} s, 0.3 s", resumed <= reach and acknowledged <= 0.3


if __name__ == "__main__":
    report(*(measure(app(), *how) for app in (Telegram, Slack, Discord) for how in (("10m", 1), ("2s", 4))))
