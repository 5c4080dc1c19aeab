"""nightcrew beside Hermes and nanobot, in one run, and its daemon under load. Linux only.

Name a function, such as `at_rest`, to run that part alone.
"""

import sys
import time
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise, product
from statistics import median

import httpx2
from sqlalchemy import func, select

from benchmarks.agents import AnthropicForAll, Hermes, Nanobot, Nightcrew, enter_a_network_of_loopback_alone
from benchmarks.harness import QUICK, megabytes, report, scratch, seconds, share_of_a_core, warm
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from tests.support.model import Say, ScriptedModel, call

ROUNDS, TURNS, SLOTS = (2, 5, 2) if QUICK else (5, 30, 7)
MANY, LONG_RUN, IDLE_SECONDS, MARATHON = (50, 200, 3, 200) if QUICK else (1000, 1000, 20, 5000)


def beside(what, figures, unit, reach, peers=("Nanobot", "Hermes")):
    ratio = figures["Nightcrew"] / min(figures[peer] for peer in peers)
    each = ", ".join(f"{name.lower()} {figure:,.3g} {unit}" for name, figure in figures.items())
    return what, f"{ratio:.2f} ({each})", f"{reach} of the best peer's", ratio <= reach


def turn_times(model, start, tool, turns):
    """Milliseconds from each request to the next, with one shell command between them."""
    arrivals = []

    def step(asked):
        if tool not in asked.tools:  # a peer's request for a title or a summary
            return "Done."
        arrivals.append(time.perf_counter())
        return call(tool, command=f"echo {len(arrivals)}") if len(arrivals) <= turns else "Done."

    model.says(step)
    seconds(start)
    assert len(arrivals) > turns
    return [(later - earlier) * 1000 for earlier, later in pairwise(arrivals)]


def lateness(model, agent):
    """Milliseconds from a job's due time to its request."""
    first, arrivals = int(time.time()) + 15, []
    model.says(lambda asked: arrivals.append(time.time()) or "Done.")
    daemon = agent.serve([first + 2 * n for n in range(SLOTS)])
    time.sleep(first + 2 * SLOTS - time.time())
    daemon.terminate()
    daemon.wait()
    return median(min(at - due for at in arrivals if at >= due) for due in range(first, first + 2 * SLOTS, 2)) * 1000


def everyone(crew, model):
    agents = Nightcrew(crew).use(model), Nanobot(crew.work, model), Hermes(crew.work, model)
    return {type(agent).__name__: agent for agent in agents}


def one_shots():
    """Neither peer's command line can use its running server, so the peers' figure is the same in both rows."""
    for api, stand_in in (("OpenAI-compatible", ScriptedModel), ("Anthropic", AnthropicForAll)):
        with scratch(stand_in) as (crew, model):
            starts = {name: partial(agent.one_shot, "Say hello.") for name, agent in everyone(crew, model).items()}
            for start in starts.values():  # the warm-up
                model.requests.clear()
                seconds(start)
                assert model.requests
            rounds = [{name: seconds(start) for name, start in starts.items()} for _ in range(ROUNDS)]
            took = {name: median(each[name] for each in rounds) for name in starts}
            yield beside(f"One-shot, {api}, no daemon", took, "s", 0.75)
            warm(crew)
            took["Nightcrew"] = median(seconds(starts["Nightcrew"]) for _ in range(ROUNDS))
            yield beside(f"One-shot, {api}, daemon up", took, "s", 0.33)


def over_http():
    """The peers' own warm path."""
    with scratch() as (crew, model):
        took = {}
        for name, agent in everyone(crew, model).items():
            server, ask = agent.serve_http()
            times = []
            for n in range(3 * ROUNDS):
                began = time.perf_counter()
                assert "Done." in ask(f"Say hello {n} times.")
                times.append((time.perf_counter() - began) * 1000)
            took[name] = median(times)
            server.terminate()
            server.wait()
        yield beside("One prompt over HTTP to a running server", took, "ms", 1.0)


def side_by_side():
    with scratch() as (crew, model):
        named = everyone(crew, model)
        starts = {name: partial(agent.one_shot, "Say hello.") for name, agent in named.items()}
        sizes = {}
        for name, start in starts.items():  # also the warm-up
            model.requests.clear()
            seconds(start)
            sizes[name] = next(asked.size for asked in model.requests if asked.tools) / 1000
        starts["Autonomous"] = lambda: Nightcrew(crew, "--persona", "autonomous").one_shot("Say hello.")
        turns = {name: [] for name in starts}
        for _, name in product(range(ROUNDS), starts):  # one round is too short to outlast a busy moment
            turns[name] += turn_times(model, starts[name], named.get(name, Nightcrew).shell, TURNS)
        turn = {name: median(times) for name, times in turns.items()}
        autonomous = turn.pop("Autonomous")
        yield beside("A tool turn, `autonomous`", turn | {"Nightcrew": autonomous}, "ms", 0.9)
        yield beside("A tool turn, `default`", turn, "ms", 1.0)
        yield beside("First request", sizes, "kB", 0.2)
        for command in ("--help", "cron list"):
            took = median(seconds(partial(crew.spawn, *command.split())) for _ in range(ROUNDS))
            yield f"`{command}`", f"{took:.2f} s", "0.6 s", took <= 0.6
        late = {name: lateness(model, named[name]) for name in ("Nightcrew", "Nanobot")}
        yield beside("Due time to request", late, "ms", 0.2, ["Nanobot"])


def at_rest():
    with scratch() as (crew, model):
        crew.configure(daemon={"rest_after": "3s"})
        hermes, daemon = Hermes(crew.work, model).serve([]), warm(crew)
        httpx2.Client(follow_redirects=True, timeout=30).get(crew.json("dashboard")["url"]).raise_for_status()
        time.sleep(15)
        sizes = {"Nightcrew": megabytes(daemon), "Hermes": megabytes(hermes)}
        hermes.kill()
        yield beside("Memory at rest, after a run and the dashboard", sizes, "MB", 0.8, ["Hermes"])
        busy = share_of_a_core(daemon, IDLE_SECONDS)
        yield "CPU at rest", f"{busy:.2%} of a core", "0.3%", busy < 0.003
        due, arrivals = int(time.time()) + 20, []
        model.says(lambda asked: arrivals.append(time.time()) or "Done.")
        crew("cron", "add", "--name", "j", "--schedule", datetime.fromtimestamp(due, UTC).isoformat(), "--prompt", "Go")
        time.sleep(due + 3 - time.time())
        late = (arrivals[0] - due) * 1000
        yield "Due time to request, from rest", f"{late:.0f} ms", "50 ms", late <= 50


def until_done(crew, count, daemon):
    """When the last of `count` runs succeeded, and the daemon's peak memory in MB until then."""
    query = select(func.count().label("done"), func.max(runs.c.finished_at).label("at")).where(
        runs.c.status == "succeeded"
    )
    peak, deadline = 0, time.monotonic() + 900
    while (row := crew.home.db.row(query))["done"] < count:
        assert time.monotonic() < deadline
        peak = max(peak, megabytes(daemon))
        time.sleep(0.5)
    return row["at"], peak


def submit(crew, count):
    with crew.home.db.write():
        for n in range(count):
            lifecycle.submit(crew.home, RunSpec(prompt=f"Task {n}."))
    return time.time()


def jobs_due_at_once():
    with scratch() as (crew, model):
        model.says(Say("Done.", delay=1))
        due = int(time.time()) + 15
        took = until_done(crew, 50, Nightcrew(crew).serve([due] * 50))[0] - due
        yield "50 jobs due at once, 1 s model", f"{took:.2f} s", "1.4 s", took <= 1.4


def runs_in_flight():
    with scratch() as (crew, model):
        crew.configure(daemon={"concurrency": MANY})
        daemon = warm(crew)
        model.says(Say("Done.", delay=10))
        began = submit(crew, MANY)
        ended, peak = until_done(crew, MANY + 1, daemon)
        took = ended - began
        yield (
            f"{MANY:,} runs in flight, 10 s model",
            f"{took:.1f} s, {peak:.0f} MB",
            "14 s, 500 MB",
            took <= 14 and peak < 500,
        )


def a_long_run():
    with scratch() as (crew, model):
        crew.configure_model(context_window=8192)
        times = turn_times(
            model, lambda: crew.spawn("run", "Go", "--max-iterations", 2 * LONG_RUN), "shell_exec", LONG_RUN
        )
        early, late = median(times[50:150]), median(times[-100:])
        measured = f"{late / early:.2f} ({late:.1f} ms to {early:.1f} ms)"
        yield f"Last turns of {LONG_RUN:,} to those around 100", measured, "1.5", late <= 1.5 * early


def lasting():
    with scratch() as (crew, model):
        daemon = Nightcrew(crew).serve([])
        sizes, tenth = [], MARATHON // 10
        for done in range(tenth, MARATHON + 1, tenth):
            submit(crew, tenth)
            until_done(crew, done, daemon)
            model.requests.clear()
            sizes.append(megabytes(daemon))
        measured = f"{sizes[1]:.0f} MB after {2 * tenth:,}, {sizes[-1]:.0f} MB at the end"
        yield f"Memory over {MARATHON:,} runs", measured, "no growth (3%)", sizes[-1] <= 1.03 * sizes[1]


if __name__ == "__main__":
    enter_a_network_of_loopback_alone("benchmarks.speed")
    parts = one_shots, over_http, side_by_side, at_rest, jobs_due_at_once, runs_in_flight, a_long_run, lasting
    named = [part for part in parts if part.__name__ in sys.argv]
    report(*(row for part in named or parts for row in part()))
