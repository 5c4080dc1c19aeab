"""Eight subagents against one, on a model that takes two seconds over each subagent's reply."""

import time
from statistics import median

from benchmarks.harness import QUICK, report, scratch, seconds
from tests.support.model import Say, call

REACH = 1.25


def fan_out(count):
    """Seconds from the reply that spawns them to the request that holds their results, so start-up hides nothing."""
    moments = []

    def step(asked):
        if asked.prompt.startswith("Part"):
            return Say("Done.", delay=2)
        moments.append(time.perf_counter())
        return "All done." if asked.turn else [call("spawn_subagent", prompt=f"Part {n}") for n in range(count)]

    with scratch() as (crew, model):
        model.says(step)
        seconds(lambda: crew.spawn("run", "Split the work."))
        assert len(model.requests) == count + 2
    return moments[1] - moments[0]


if __name__ == "__main__":
    one, eight = (median(fan_out(count) for _ in range(1 if QUICK else 5)) for count in (1, 8))
    measured = f"{eight / one:.2f} times ({eight:.2f} s, {one:.2f} s)"
    report(("8 subagents against one, 2 s model", measured, f"at most {REACH} times", eight / one <= REACH))
