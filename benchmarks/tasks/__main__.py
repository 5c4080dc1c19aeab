"""Run each task as a job with the default tools, in the sandbox, and check what came of it."""

import argparse
import time
from statistics import median

from benchmarks.harness import QUICK, report, scratch
from benchmarks.tasks.cases import PAGES, TASKS, Outcome
from nightcrew.models.catalog import NO_KEY_MODEL
from nightcrew.text import one_line, replace_file
from tests.support.crew import TRUSTING_PERSONA
from tests.support.http import Response, Server

WARM_UP = "Say hello."


class Site(Server):
    def handle(self, request):
        page = PAGES.get(request.path)
        return Response(200 if page else 404, page or "Not found", {"Content-Type": "text/html"})


def keep_to(site, crew):
    """A real model may search, or make up an address. Neither leaves this machine."""
    replace_file(crew.path / "personas/default.toml", f'{TRUSTING_PERSONA}require_approval = ["web_fetch"]\n')
    search = {"provider": "searxng", "url": site.url}
    crew.configure(web_fetch={"allow_private": [site.url.removeprefix("http://")]}, web_search=search)


def contents(work):
    return {file: file.read_bytes() for file in work.rglob("*") if file.is_file()}


def run_job(crew, name, prompt, options, *more):
    (work := crew.work / name).mkdir(exist_ok=True)
    job = ["--name", name, "--schedule", "every 1d", "--prompt", prompt, "--workdir", work, "--memory", name]
    limits = ["--backend", options.backend, "--max-iterations", 8, "--timeout", options.timeout]
    added = crew("cron", "add", *job, *limits, *more)
    assert added.code == 0, added.err
    began = time.perf_counter()
    ran = crew("cron", "run", name, "--json")
    if options.verbose:
        print(ran.err)
    return ran.json, time.perf_counter() - began


def attempt(crew, site, number, options):
    task, name = TASKS[number - 1], f"task{number}"
    work, memory = crew.work / name, crew.path / "memory" / name / "MEMORY.md"
    for file, text in [*((work / file, text) for file, text in task.files.items()), (memory, task.memory)]:
        replace_file(file, text)
    before = contents(work), task.memory
    quiet = ["--quiet"] if task.kind == "silent" else []
    allowed = ["--allow", f"web_fetch({site.url}/*)"]
    run, wall = run_job(crew, name, task.prompt.format(site=site.url), options, *quiet, *allowed)
    outcome, succeeded = Outcome(run, work, memory.read_text()), run["status"] == "succeeded"
    right = bool(succeeded and task.check(outcome)) if task.check else run["reason"] == "agent"
    result = {"right": right, "wrong": succeeded and not right, "wall": wall} | run["usage"]
    result["hollow"] = succeeded and task.changes and before == (contents(work), outcome.memory)
    verdict = "right" if right else "WRONG, succeeded" if succeeded else "wrong, failed"
    verdict += ", no change" * result["hollow"]
    said = one_line(run["error"] or outcome.answer)
    print(f"{number:2} {task.kind:8} {verdict:27} {wall:4.0f} s  {said}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=NO_KEY_MODEL, help="PROVIDER:NAME. Its key comes from the environment.")
    parser.add_argument("--base-url")
    parser.add_argument("--backend", default="sandbox")
    parser.add_argument("--timeout", default="10min", help="For each task.")
    parser.add_argument("--only", type=int, nargs="+", default=range(1, len(TASKS) + 1), help="The tasks' numbers.")
    parser.add_argument("--verbose", action="store_true", help="Show the calls.")
    parser.add_argument("--quick", action="store_true", help="Two tasks, on a scripted model that only says 'Done.'")
    options = parser.parse_args()
    with scratch() as (crew, _), Site() as site:
        keep_to(site, crew)
        if not QUICK:
            provider, _, name = options.model.partition(":")
            where = {"base_url": options.base_url} if options.base_url else {}
            crew.configure(models={"work": {"provider": provider, "name": name} | where})
        run, wall = run_job(crew, "warm-up", WARM_UP, options)
        assert run["reason"] != "model_error", run["error"]
        print(f"Loading, and a first prompt of {run['usage']['input_tokens']:,} tokens: {wall:.0f} s")
        results = [attempt(crew, site, number, options) for number in ([1, 5] if QUICK else options.only)]
    right, wrong, hollow, read, written = (
        sum(result[key] for result in results) for key in ("right", "wrong", "hollow", "input_tokens", "output_tokens")
    )
    wall = median(result["wall"] for result in results)
    print(f"Wrong results called succeeded: {wrong}. Tokens: {read:,} in, {written:,} out.")
    print(f"Of those, {hollow} were to change something and changed nothing. None of their answers may claim it.")
    report(
        ("Tasks right", f"{right} of {len(results)}", "15 of 25", right >= 15),
        ("The median task", f"{wall:.0f} s", "60 s", wall < 60),
    )


main()
