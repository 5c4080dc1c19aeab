"""Items from every kind of source, under seeded kills: `python -m tests.chaos.flood --help`.

The verdict rests on files: the results that were delivered, and what the runs' commands wrote.
"""

import argparse
import random
import re
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nightcrew.text import replace_file
from tests.support.crew import Crew, eventually, written
from tests.support.dovecot import Dovecot, letter
from tests.support.http import Response, Server
from tests.support.model import ScriptedModel, call, error
from tests.support.postgres import Postgres

KINDS = ("files", "mail", "feed", "lines")


class Feed(Server):
    names = ()

    def handle(self, request):
        return Response(body={"items": [{"id": name, "title": name} for name in reversed(self.names)]})


@dataclass
class Flood:
    items: int = 1000
    kills: int = 100
    seed: int = 1
    database_url: str | None = None

    def pour(self, folder):
        """The promises that were broken, and a tally of what happened."""
        with ScriptedModel() as model, Feed() as self.feed, Dovecot() as dovecot:
            self.dice, self.tally, self.mailbox = random.Random(self.seed), Counter(), dovecot.new_account()
            self.crew = Crew(Path(folder), model.url)
            try:
                with chdir(self.crew.work):
                    self._add_jobs()
                model.says(self._reply)
                self._rage()
                return list(self._broken_promises()), self.tally
            finally:
                self.crew.close()

    def _add_jobs(self):
        crew, channels = self.crew, {"mail": {"type": "email", "imap_url": self.mailbox.url}}
        crew.configure(channels=channels, database_url=self.database_url, daemon={"dead_after": 4})
        (crew.work / "inbox").mkdir()
        (crew.work / "list").touch()
        self.mailbox.receive(folder="Watched")
        options = (
            ("files:inbox/*", "--each"),
            ("mail:mail:Watched", "--each"),
            (f"feed:{self.feed.url}", "--schedule", "every 2s"),
            ("lines:cat list", "--schedule", "every 2s", "--each"),
        )
        for kind, more in zip(KINDS, options, strict=True):
            ran = crew("cron", "add", "--name", kind, "--prompt", "Go", "--output", "file:results", "--watch", *more)
            assert ran.code == 0, ran.err

    def _reply(self, asked):
        """Each run adds the number of its items to the job's state."""
        if self.dice.random() < 0.03:
            self.tally["model errors"] += 1
            return error(500)
        names = re.findall(r"item-\d+", asked.prompt.partition("</outside_data>")[0])
        count = int(found[1]) if (found := re.search(r"<job_state>\n(\d+)", asked.prompt)) else 0
        effect = call("shell_exec", command=f"echo {' '.join(names)} >> effects; sleep 0.05")
        return [call("state_write", text=str(count + len(names))), effect, " ".join(names)][min(asked.turn, 2)]

    def _arrive(self, number):
        name, work = f"item-{number}", self.crew.work
        match KINDS[number % len(KINDS)]:
            case "files":
                (work / "inbox" / name).write_text("Some words.")
            case "mail":
                self.mailbox.receive(letter(name), folder="Watched")
            case "feed":
                self.feed.names += (name,)
            case "lines":
                replace_file(work / "list", f"{written(work / 'list')}{name}\n")

    def _start(self):
        return self.crew.spawn("daemon", "run", "--quiet", stdout=None, stderr=None)

    def _found_in(self, name):
        return Counter(re.findall(r"item-\d+", written(self.crew.work / name)))

    def _rage(self):
        daemons = [self._start() for _ in range(2 if self.database_url else 1)]
        for round_ in range(self.kills):
            before = self._found_in("effects")
            for number in range(round_ * self.items // self.kills, (round_ + 1) * self.items // self.kills):
                self._arrive(number)
            if round_ % 10 == 1:
                self.mailbox.renumber("Watched")
                self.tally["renumbered folders"] += 1
            with suppress(AssertionError):  # so that the blow lands on work in progress
                eventually(lambda: self._found_in("effects") != before, 30)  # noqa: B023
            time.sleep(self.dice.uniform(0, 0.8))
            self._kill(daemons, self.dice.randrange(len(daemons)))
        with suppress(AssertionError):
            eventually(lambda: len(self._found_in("results")) >= self.items, 100 + self.items / 2)
        time.sleep(3)  # for a repeat to show

    def _kill(self, daemons, victim):
        whom = self.dice.choice(["a worker", "a daemon", "a daemon and its workers"])
        workers = self.crew.workers_of(daemons[victim]) if "worker" in whom else []
        if "daemon" in whom:
            daemons[victim].kill()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        if "daemon" in whom:
            daemons[victim].wait()
            daemons[victim] = self._start()
        self.tally[f"kills of {whom}"] += 1

    def _broken_promises(self):
        results, effects = self._found_in("results"), self._found_in("effects")
        self.tally["handled"] = len(results)
        for name in (f"item-{number}" for number in range(self.items)):
            if results[name] != 1 or effects[name] > 1:
                yield f"{name} is in {results[name]} results, and took effect {effects[name]} times"
        for first, kind in enumerate(KINDS):
            counted, came = self.crew.json("cron", "state", kind)["state"], len(range(first, self.items, len(KINDS)))
            if counted != str(came):
                yield f"The state of {kind} counts {counted or 0} items, and {came} came"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("items", "kills", "seed"):
        parser.add_argument(f"--{name}", type=int, default=getattr(Flood, name))
    parser.add_argument("--postgres", action="store_true", help="two daemons on PostgreSQL, and not one on SQLite")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nightcrew-flood-") as scratch, ExitStack() as servers:
        url = servers.enter_context(Postgres()).new_database() if given.postgres else None
        broken, tally = Flood(given.items, given.kills, given.seed, url).pour(scratch)
    print(", ".join(f"{name}: {count}" for name, count in sorted(tally.items())))
    print("\n".join(broken) or "Every item was handled once.")
    raise SystemExit(bool(broken))
