"""Many runs under seeded kills, freezes, full disks, clock jumps and outages: `python -m tests.chaos.storm --help`.

The verdict rests on what the model, the chat and the files saw. nightcrew's own word counts only as an admission:
that a run failed, or that a delivery is in doubt.
"""

import argparse
import random
import re
import resource
import signal
import struct
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from nightcrew.errors import ConflictError
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle, records
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.text import replace_file
from tests.support.chats import Chats
from tests.support.crew import TRUSTING_PERSONA, Crew, eventually, for_its_tree, prelude, written
from tests.support.http import Response
from tests.support.model import Say, ScriptedModel, call, error
from tests.support.postgres import Postgres

DEAD_AFTER = 4
UNLIMITED = resource.RLIM_INFINITY
YEAR = 365 * 86400
LARGEST_FILE = 40_000  # on a full disk: too little for the database, and enough for `effects`
USAGE = {"prompt_tokens": 500, "completion_tokens": 200}
CALL_USD = (500 * 3 + 200 * 15) / 1e6
HERE = Path(__file__).parent


@dataclass
class Storm:
    runs: int = 1000
    kills: int = 100
    seed: int = 1
    database_url: str | None = None
    guard: bool = True  # without it, the daemons forget which calls had started

    def blow(self, folder):
        """The promises that were broken, and a tally of what happened."""
        with ScriptedModel() as model, Chats() as chats, ExitStack() as stack:
            self.dice, self.tally, self.chats = random.Random(self.seed), Counter(), chats
            self.told_unknown, self.denied, self.faulted = set(), set(), set()
            self.cap = self.runs // 10 * CALL_USD + 0.02  # about half of what the thrifty tenth would like
            self.crews = [self._crew(Path(folder, str(n)), model) for n in range(4 if self.database_url else 1)]
            for crew in self.crews:
                stack.callback(crew.close)
            stack.enter_context(mock.patch("nightcrew.runs.dispatch.spawn"))  # only the daemons are to work
            self.crew, self.hosts = self.crews[0], self.crews[-3:]
            self.clock = Path(folder, "clock")
            self.clock.write_bytes(bytes(8))
            ticking = ("--name", "tick", "--schedule", "every 2s", "--script", "echo >> ticks; echo '[SILENT]'")
            assert self.crew("cron", "add", *ticking, "--workdir", self.crew.work, "--label", "pool").code == 0
            model.says(self._reply)
            self._rage()
            return list(self._broken_promises()), self.tally

    def _crew(self, folder, model):
        crew = Crew(folder, model.url)
        crew.configure_model(max_output_tokens=256)
        settings = {"dead_after": DEAD_AFTER, "labels": ["pool"], "concurrency": 16}
        crew.configure(channels=self.chats.channels, database_url=self.database_url, daemon=settings)
        asking = TRUSTING_PERSONA + 'require_approval = ["shell_exec(uname*)"]\n'
        replace_file(crew.path / "personas/default.toml", asking)
        thrifty = asking.replace('"default"', '"thrifty"') + f"[persona.budget]\nlifetime_usd = {self.cap}\n"
        replace_file(crew.path / "personas/thrifty.toml", thrifty)
        return crew

    def _reply(self, asked):
        task = re.match(r"Task (\S+)", asked.prompt)[1]
        steps = effects_of(task)
        self.told_unknown |= {
            step for step, result in zip(steps, asked.results, strict=False) if "outcome is unknown" in result
        }
        if (task, asked.turn) not in self.faulted and random.Random(f"{self.seed} {task} {asked.turn}").random() < 0.1:
            self.faulted.add((task, asked.turn))
            self.tally["model errors"] += 1
            return random.Random(task).choice([error(500), error(429, Retry_After=1), Response(drops=True)])
        self.tally["thrifty calls" if is_thrifty(task) else "other calls"] += 1
        if asked.turn >= len(steps):  # it is asked again if all its calls were cut off
            return Say(f"Result {task}", usage=USAGE)
        if (step := steps[asked.turn]).endswith("spawn"):
            return Say(calls=call("spawn_subagent", prompt=f"Task {task}.child", timeout=3000).calls, usage=USAGE)
        command = f"{'uname; ' * step.endswith('gated')}echo {step} >> effects; sleep {0.4 if self.guard else 3}"
        return Say(calls=call("shell_exec", command=command).calls, usage=USAGE)

    def _start(self, host):
        env = prelude(HERE / "movable_clock.py", *[HERE / "no_guard.py"] * (not self.guard))
        env |= {"NIGHTCREW_MACHINE": host.path.parent.name, "STORM_CLOCK": str(self.clock)}
        return host.spawn("daemon", "run", "--quiet", env=env, stdout=None, stderr=None)

    def _rage(self):
        daemons = [self._start(host) for host in self.hosts]
        for round_ in range(self.kills):
            self.chats.fault = (lambda _: Response(502)) if round_ % 4 == 1 else (lambda _: None)
            numbers, victim = range(round_, self.runs, self.kills), self.dice.randrange(len(daemons))
            self._set_going(numbers[::2])
            if round_ % 5 == 0:
                self._fill_the_disk_of(daemons[victim])
            elif round_ % 5 in (1, 3):
                self._jump_the_clock(YEAR if round_ % 5 == 1 else -YEAR)
            self._set_going(numbers[1::2])
            time.sleep(self.dice.uniform(0.1, 1.0))
            if round_ % 5 == 2:
                for_its_tree(daemons[victim], lambda process: process.send_signal(signal.SIGSTOP))
                time.sleep(DEAD_AFTER + 2 if self.database_url else 1)
                for_its_tree(daemons[victim], lambda process: process.send_signal(signal.SIGCONT))
                time.sleep(self.dice.uniform(0.3, 1.5))
                self.tally["freezes"] += 1
            self._kill(daemons, victim, self.dice.choice(["a worker", "a daemon", "a daemon and its workers"]))
            if self.database_url:  # or the three would all be starting, and none working
                time.sleep(self.dice.uniform(1, 3))
        self.chats.fault = lambda _: None
        deadline = time.monotonic() + 200 + self.runs / 2
        while self._unsettled() and time.monotonic() < deadline:
            self._decide()
            time.sleep(0.3)

    def _kill(self, daemons, victim, whom):
        workers = self.crew.workers_of(daemons[victim])
        if "daemon" in whom:
            daemons[victim].kill()
        for worker in workers if "worker" in whom else ():
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        if "daemon" in whom:
            daemons[victim].wait()
            daemons[victim] = self._start(self.hosts[victim])
        self.tally[f"kills of {whom}"] += 1

    def _fill_the_disk_of(self, daemon):
        if hasattr(psutil.Process, "rlimit"):  # only Linux can limit another process
            for_its_tree(daemon, lambda each: each.rlimit(resource.RLIMIT_FSIZE, (LARGEST_FILE, UNLIMITED)))
            time.sleep(3)
            for_its_tree(daemon, lambda each: each.rlimit(resource.RLIMIT_FSIZE, (UNLIMITED, UNLIMITED)))
            self.tally["full disks"] += 1

    def _jump_the_clock(self, seconds):
        """And back. It is that of every daemon and its children, and not that of PostgreSQL."""
        for ahead, pause in ((seconds, 3), (0, 0)):
            with self.clock.open("r+b") as file:
                file.write(struct.pack("q", ahead))
            time.sleep(pause)
        self.tally["clock jumps"] += 1

    def _effects(self):
        return written(self.crew.work / "effects").split()

    def _set_going(self, numbers):
        """So that the blow lands on work in progress. A round whose runs the cap has stopped has none."""
        effects = self._effects()
        self._submit(numbers)
        self._decide()
        with suppress(AssertionError):
            eventually(lambda: len(self._effects()) > len(effects), 30)

    def _submit(self, numbers):
        for n in numbers:
            spec = RunSpec(prompt=f"Task {n}", output="notify:telegram", cwd=str(self.crew.work), label="pool")
            lifecycle.submit(self.crew.home, spec.but(persona="thrifty" if is_thrifty(str(n)) else None), f"task {n}")

    def _decide(self):
        for approval in approvals.pending(self.crew.home):
            step = re.search(r"echo (\S+)", approval.args["command"])[1]
            with suppress(ConflictError):
                if int(step.partition("-")[0]) % 2:
                    approvals.approve(self.crew.home, approval.id, by="storm")
                else:
                    approvals.deny(self.crew.home, approval.id, by="storm")
                    self.denied.add(step)
                self.tally["approvals"] += 1

    def _unsettled(self):
        still_open = records.newest(self.crew.home, runs.c.status.in_(OPEN), runs.c.job.is_(None), limit=1)
        return still_open or self.crew.json("deliveries", "list", "--status", "pending", "--limit", 1)

    def _broken_promises(self):
        effects = Counter(self._effects())
        arrived = Counter(message["text"] for message in self.chats.telegram)
        yield from (f"{what} happened {count} times" for what, count in (effects + arrived).items() if count > 1)
        yield from (f"{step} ran though it was denied" for step in self.denied & effects.keys())
        if (billed := self.tally["thrifty calls"] * CALL_USD) > self.cap:
            yield f"${billed:.4f} was billed under a cap of ${self.cap:.4f}"
        yield from self._untold()
        shown = {run["prompt"]: run for run in self.crew.json("runs", "list", "--limit", 10 * self.runs)}
        for task in map(str, range(self.runs)):
            run = shown.get(f"Task {task}", {"status": "lost", "reason": None, "error": None})
            if run["reason"] == "budget" and is_thrifty(task):
                self.tally["stopped by the cap"] += 1
            elif run["status"] != "succeeded":
                yield f"Task {task} is {run['status']}: {run['error']}"
            else:
                yield from self._unaccounted(task, run, effects, arrived)

    def _untold(self):
        ticks = written(self.crew.work / "ticks")
        try:
            eventually(lambda: written(self.crew.work / "ticks") != ticks, 30)
        except AssertionError:
            yield "The job that is due every two seconds has fallen silent"
        page = self.crew.json("report", "--since", "1000d")
        billed = (self.tally["thrifty calls"] + self.tally["other calls"]) * CALL_USD
        if page["known_cost_usd"] < billed - 1e-9:
            yield f"${billed:.4f} was billed, and ${page['known_cost_usd']:.4f} recorded"
        if self.tally["full disks"] and not self.database_url and not page["disk_full_at"]:
            yield "The report says nothing of the full disk"

    def _unaccounted(self, task, run, effects, arrived):
        if f"Result {task}" in arrived:
            self.tally["delivered"] += 1
        elif run["deliveries"][0]["status"] == "unconfirmed":
            self.tally["shown as unconfirmed"] += 1
        else:
            yield f"Result {task} never arrived, and shows as {run['deliveries'][0]['status']}"
        for step in effects_of(task):
            step = step.replace("-spawn", ".child-plain")
            if step not in effects.keys() | self.denied | self.told_unknown:
                yield f"{step} never happened, and the model was not told so"


def effects_of(task):
    extras = {"spawn": 5, "gated": 7} if task.isdigit() and not is_thrifty(task) else {}
    return [f"{task}-plain", *(f"{task}-{name}" for name, every in extras.items() if int(task) % every == 0)]


def is_thrifty(task):
    return task.endswith("3")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("runs", "kills", "seed"):
        parser.add_argument(f"--{name}", type=int, default=getattr(Storm, name))
    parser.add_argument("--postgres", action="store_true", help="three workers on PostgreSQL, and not one on SQLite")
    parser.add_argument("--no-guard", action="store_true", help="forget intents, to see the verdict turn")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nightcrew-storm-") as scratch, ExitStack() as servers:
        url = servers.enter_context(Postgres()).new_database() if given.postgres else None
        broken, tally = Storm(given.runs, given.kills, given.seed, url, not given.no_guard).blow(scratch)
    print(", ".join(f"{name}: {count}" for name, count in sorted(tally.items())))
    print("\n".join(broken) or "Every promise held.")
    raise SystemExit(bool(broken))
