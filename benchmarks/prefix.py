"""How much of what a long run sends repeats the start of its request before, which is what a provider can cache."""

import json
import os
from itertools import count

from benchmarks.harness import QUICK, report, scratch
from tests.support.model import call

TURNS = 100 if QUICK else 1000


def a_long_run(window, lines):
    """Each turn reads a file of that many lines. Requests for a summary count as sent, like any other."""
    turns, before = count(), b""
    sent = repeated = summaries = 0

    def step(asked):
        nonlocal before, sent, repeated, summaries
        model.requests.clear()
        body = json.dumps([asked.get("tools"), asked["messages"]]).encode()  # in the order that providers cache
        sent, repeated = sent + len(body), repeated + len(os.path.commonprefix([before, body]))  # noqa: RUF071
        before = body
        if not asked.tools:
            summaries += 1
            return "I have read a part of the file. " * 20
        return call("read_file", path="file", offset=n + 1, limit=lines) if (n := next(turns)) < TURNS else "Done."

    with scratch() as (crew, model):
        crew.configure_model(context_window=window)
        (crew.work / "file").write_text("".join(f"{n:039}\n" for n in range(TURNS + lines)))
        model.says(step)
        run = crew.json("run", "Go", "--workdir", crew.work, "--max-iterations", 2 * TURNS)
    assert (run["output"], run["tool_errors"]) == ("Done.", 0), run
    what = f"Unchanged prefix: {TURNS:,} turns, {window:,}-token window, {40 * lines:,}-byte results"
    return what, f"{repeated / sent:.1%} ({summaries} summaries)", "90%", repeated >= 0.9 * sent


if __name__ == "__main__":
    report(a_long_run(8192, 1), a_long_run(32_000, 25), a_long_run(128_000, 100))
