"""A first day with an installed nightcrew: `python -m tests.try_installed PYTHON`."""

import json
import sys

import httpx2

from benchmarks.harness import scratch
from tests.support.crew import eventually, written
from tests.support.model import call

if __name__ == "__main__":
    with scratch() as (crew, model):
        crew.python = sys.argv[1]
        model.follows(call("shell_exec", command="echo hello"), lambda asked: asked.results[0])
        job = "--name", "greet", "--schedule", "every 1s", "--prompt", "Greet", "--output", "file:greeting.txt"
        assert crew.spawn("cron", "add", *job).wait(60) == 0
        assert json.loads(crew.spawn("run", "Greet", "--json").communicate(timeout=60)[0])["output"] == "hello"
        crew.daemon()
        eventually(lambda: "hello" in written(crew.work / "greeting.txt"))
        page = httpx2.Client(follow_redirects=True, timeout=60).get(crew.json("dashboard")["url"])
        assert "greet" in page.raise_for_status().text
    print("The installed nightcrew works.")
