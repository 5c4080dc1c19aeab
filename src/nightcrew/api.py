"""The Python API. Options are the command line's, with underscores: `max_iterations=5`, `timeout="10m"`."""

import asyncio
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

from nightcrew.app import home_path, open_home
from nightcrew.batch import operations, output
from nightcrew.batch import records as batch_records
from nightcrew.batch.inputs import Input
from nightcrew.batch.scope import BatchItems
from nightcrew.config.fields import parse
from nightcrew.config.options import REPEATED, RUN_OPTIONS, flags_as_fields
from nightcrew.errors import UsageError, unknown
from nightcrew.home import Home
from nightcrew.jobs import jobs, webhooks
from nightcrew.jobs.spec import DEFAULTS
from nightcrew.runs import lifecycle, plugins, records, views
from nightcrew.runs.origins import Person
from nightcrew.runs.runner import Runner
from nightcrew.runs.scopes import Foreground
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import FunctionTool

_open = cache(open_home)
_JOB_OPTIONS = (*DEFAULTS, "tz", "timezone", "script", "quiet", "paused")


@dataclass(frozen=True)
class Result:
    """A run, with the fields of its JSON."""

    id: str
    status: str
    reason: str | None
    error: str | None
    output: str | None
    tool_calls: int
    tool_errors: int
    usage: dict[str, Any]
    deliveries: list[dict[str, Any]]


def run(prompt: str, *, home: str | Path | None = None, **options: Any) -> Result:
    """Run a prompt in this process. A run that fails is returned; only bad input raises NightcrewError."""
    _require_no_loop("run")
    return asyncio.run(run_async(prompt, home=home, **options))


async def run_async(prompt: str, *, home: str | Path | None = None, **options: Any) -> Result:
    """`run`, for a program that has an event loop."""
    state = _home(home)
    with _named_as_arguments():
        spec = parse(RunSpec, {"prompt": prompt, "cwd": str(Path.cwd()), "origin": Person(), **_plain(options)})
        submitted = lifecycle.submit(state, spec, background=False)
    await Runner(Foreground(state, submitted.id)).run()
    [described] = views.describe(state, [records.get(state, submitted.id)])
    return Result(**{field.name: described[field.name] for field in fields(Result)})


@dataclass(frozen=True)
class BatchResult:
    """A batch. `results` has the fields of an output line for every item, in input order."""

    id: str
    status: str
    error: str | None
    cost_usd: float | None
    results: list[dict[str, Any]]


def run_batch(prompt: str, items: Iterable[Any], *, home: str | Path | None = None, **options: Any) -> BatchResult:
    """Run a prompt for each item, in this process. Takes `concurrency`, `output`, `schema` and the run options."""
    _require_no_loop("run_batch")
    return asyncio.run(run_batch_async(prompt, items, home=home, **options))


async def run_batch_async(
    prompt: str, items: Iterable[Any], *, home: str | Path | None = None, **options: Any
) -> BatchResult:
    """`run_batch`, for a program that has an event loop."""
    from nightcrew.agent import answers

    state, options = _home(home), _plain(options, "schema", *operations.Options.model_fields)
    if (schema := options.pop("schema", None)) is not None:
        is_path = isinstance(schema, str)
        schema = answers.read_schema(Path(schema).expanduser()) if is_path else answers.checked(schema, "schema")
    own = {name: options.pop(name) for name in operations.Options.model_fields if name in options}
    spec = parse(RunSpec, {"prompt": prompt, "cwd": str(Path.cwd()), **options})
    with _named_as_arguments():
        planned = operations.plan(state, spec, _listed(items), parse(operations.Options, own), schema)
        created = operations.create(state, planned, background=False)
    await Runner(BatchItems(state, created.id)).run()
    batch = batch_records.get(state, created.id)
    results = [output.result(batch, row) for row in batch_records.each_item(state, batch.id)]
    return BatchResult(batch.id, batch.status, batch.error, batch_records.describe(state, batch)["cost_usd"], results)


def _listed(items: Iterable[Any]) -> Input:
    if isinstance(items, str | bytes | dict | Path):
        raise UsageError(f"`items` must be a list of items, and not one {type(items).__name__}.")
    listed = items if isinstance(items, list | tuple) else list(items)  # it is read twice
    return Input("The list", lambda: map(_as_json, listed))


def _as_json(item: Any) -> Any:
    try:
        return json.loads(json.dumps(item, default=str, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"An item cannot be stored as JSON: {error}.") from None


def add_job(
    name: str, schedule: str | None = None, prompt: str = "", *, home: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Save a job for the daemon to run, and return its JSON. One with `after` or `webhook` needs no schedule."""
    state, options = _home(home), _plain(options, *_JOB_OPTIONS)
    with _named_as_arguments():
        job = jobs.add(state, name=name, schedule=schedule, prompt=prompt, cwd=str(Path.cwd()), **options)
    return jobs.describe(state, [job])[0] | webhooks.describe(state, job, secret=True)


@overload
def tool(function: Callable[..., Any], /) -> "Tool": ...
@overload
def tool(*, read_only: bool) -> Callable[[Callable[..., Any]], "Tool"]: ...
def tool(function: Callable[..., Any] | None = None, /, *, read_only: bool = False) -> Any:
    """Offer a function, plain or async, to this process's runs. The model sees its name, docstring and annotations.

    A read-only tool runs beside others, and is repeated after a crash. Any other is never repeated.
    """
    if function is None:
        return partial(tool, read_only=read_only)
    plugins.registered[function.__name__] = made = Tool(function, "read" if read_only else "write")
    return made


class Tool(FunctionTool):
    """Its author can still call it as the function that it was."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _require_no_loop(name: str) -> None:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise UsageError(f"An event loop is running, as in a notebook. Use `await nightcrew.{name}_async(…)`.")


def _home(path: str | Path | None) -> Home:
    return _open(Path(path).expanduser().absolute() if path else home_path())


@contextmanager
def _named_as_arguments() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        error.args = (flags_as_fields(str(error)),)
        raise


def _plain(options: dict[str, Any], *own: str) -> dict[str, Any]:
    """Only the run options and the caller's `own`: a spec's other fields are not public. None means the default."""
    if wrong := sorted(options.keys() - {*RUN_OPTIONS, *own}):
        raise unknown("option", wrong[0], (*RUN_OPTIONS, *own))

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(plain, value)]
        return str(value) if isinstance(value, Path) else value

    single = [name for name in REPEATED if isinstance(options.get(name), str | Path)]
    options = options | {name: [options[name]] for name in single}
    return {"timezone" if name == "tz" else name: plain(value) for name, value in options.items() if value is not None}
