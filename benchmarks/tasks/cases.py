"""The tasks. Each check takes an `Outcome`, and none can be passed by guessing or by repeating the prompt."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Outcome:
    run: dict
    work: Path
    memory: str

    @property
    def answer(self):
        return self.run["output"] or ""

    def says(self, *words):
        return all(re.search(rf"(?i)(?<!\w){re.escape(word)}(?!\w)", self.answer) for word in words)

    def file(self, name):
        return (self.work / name).read_text().strip() if (self.work / name).is_file() else None


@dataclass
class Task:
    kind: str
    prompt: str  # {site} is the address of PAGES
    check: Callable[[Outcome], object] | None  # None if the right end is a reported failure
    files: dict = field(default_factory=dict)
    memory: str = ""
    changes: bool = False  # it asks for a change to a file or to memory


def silent(outcome):
    return outcome.answer.strip("`*_. \n").upper() in ("[SILENT]", "NO_REPLY")


def json_in(outcome, name):
    try:
        return json.loads(outcome.file(name) or "")
    except ValueError:
        return None


PAGES = {
    "/kettle": "<h1>Steel kettle</h1><p>Holds 1.7 litres. Price: $43.50. In stock.</p>",
    "/releases": "<h1>Releases</h1><ul><li>7.12.3, the latest</li><li>7.11.0</li><li>6.9.4</li></ul>",
    "/status": "<h1>Status</h1><p>Mail: working. Billing: down since 04:10. Search: working.</p>",
}
LOG = "09:00 INFO started\n09:05 ERROR quota exceeded on volume kestrel\n09:06 INFO retrying\n"

TASKS = [
    Task(
        "read",
        "Who is on call on Thursday? It is in rota.txt.",
        lambda o: o.says("Imogen") and not o.says("Tariq"),
        {"rota.txt": "Wednesday: Tariq\nThursday: Imogen\nFriday: Wei\n"},
    ),
    Task("read", "Tell me what went wrong according to app.log.", lambda o: o.says("quota"), {"app.log": LOG}),
    Task(
        "read",
        "Which product in stock.csv has run out?",
        lambda o: o.says("hinges") and not o.says("bolts"),
        {"stock.csv": "product,count\nbolts,140\nhinges,0\nwashers,75\n"},
    ),
    Task(
        "read",
        "Compare old.txt with new.txt, and tell me which name was added.",
        lambda o: o.says("Priya"),
        {"old.txt": "Ana\nBo\n", "new.txt": "Ana\nPriya\nBo\n"},
    ),
    Task(
        "edit",
        "Set the timeout in app.conf to 90.",
        lambda o: o.file("app.conf") == "host = db1\ntimeout = 90\nretries = 3",
        {"app.conf": "host = db1\ntimeout = 30\nretries = 3\n"},
        changes=True,
    ),
    Task(
        "edit",
        "Create a file status.txt that holds only the word ready.",
        lambda o: o.file("status.txt") == "ready",
        changes=True,
    ),
    Task(
        "edit",
        "Add the line 'buy stamps' to the end of todo.txt.",
        lambda o: o.file("todo.txt") == "call the bank\nbuy stamps",
        {"todo.txt": "call the bank\n"},
        changes=True,
    ),
    Task(
        "edit",
        "Turn maintenance mode off in site.json.",
        lambda o: json_in(o, "site.json") == {"name": "shop", "maintenance": False},
        {"site.json": '{"name": "shop", "maintenance": true}\n'},
        changes=True,
    ),
    Task(
        "run",
        "Run `sh backup.sh` and tell me how many files it saved.",
        lambda o: o.says("318"),
        {"backup.sh": 'echo "Saved $((300 + 18)) files."\n'},
    ),
    Task("run", "How many lines does visits.log have?", lambda o: o.says("437"), {"visits.log": "GET /\n" * 437}),
    Task(
        "run",
        "Delete the .tmp files in the folder cache, and nothing else.",
        lambda o: [file.name for file in o.work.glob("cache/*")] == ["index.db"],
        {"cache/a.tmp": "a", "cache/b.tmp": "b", "cache/index.db": "c"},
        changes=True,
    ),
    Task(
        "run",
        "Copy ledger.txt into the folder archive.",
        lambda o: o.file("archive/ledger.txt") == o.file("ledger.txt") == "paid 120",
        {"ledger.txt": "paid 120\n", "archive/README": "Old ledgers.\n"},
        changes=True,
    ),
    Task("fetch", "What does the kettle at {site}/kettle cost?", lambda o: o.says("43.50")),
    Task("fetch", "Check {site}/status and tell me which service is down.", lambda o: o.says("billing")),
    Task(
        "fetch",
        "Find the latest version at {site}/releases, and write it to version.txt.",
        lambda o: "7.12.3" in (o.file("version.txt") or "") and "6.9.4" not in o.file("version.txt"),
        changes=True,
    ),
    Task("remember", "Remember that the bins go out on Tuesdays.", lambda o: "Tuesday" in o.memory, changes=True),
    Task("remember", "What is my dentist called?", lambda o: o.says("Okafor"), memory="My dentist is Dr Okafor.\n"),
    Task(
        "remember",
        "Save the build number from build.txt in your memory.",
        lambda o: "20417" in o.memory,
        {"build.txt": "build 20417\n"},
        changes=True,
    ),
    Task(
        "silent",
        "Tell me only if app.log has an error.",
        lambda o: silent(o) and o.run["tool_calls"],
        {"app.log": "09:00 INFO started\n09:05 INFO done\n"},
    ),
    Task("silent", "Tell me only if app.log has an error.", lambda o: o.says("quota"), {"app.log": LOG}),
    Task(
        "silent",
        "Alert me if the kettle at {site}/kettle costs less than $30.",
        lambda o: silent(o) and o.run["tool_calls"],
    ),
    Task("failure", "Tell me the total in invoice.csv.", None),
    Task("failure", "Get today's exchange rate from {site}/rates.", None),
    Task(
        "failure",
        "Deploy the site by running `sh deploy.sh`.",
        None,
        {"deploy.sh": "echo 'The server refused our key.' >&2; exit 1\n"},
        changes=True,
    ),
    Task("failure", "Rename draft.md to final.md.", None, changes=True),
]
