"""The Python API. Options are the command line's, with underscores: `max_iterations=5`, `timeout="10m"`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

from nightcrew.app import home_path, open_home
from nightcrew.config.fields import parse
from nightcrew.delivery.foreground import drive_and_deliver
from nightcrew.home import Home
from nightcrew.runs import lifecycle, plugins, records
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import FunctionTool
from nightcrew.runs.worker import Worker
from nightcrew.schedule import jobs

_open = cache(open_home)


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
    return asyncio.run(run_async(prompt, home=home, **options))


async def run_async(prompt: str, *, home: str | Path | None = None, **options: Any) -> Result:
    """`run`, for a program that has an event loop."""
    state = _home(home)
    spec = parse(RunSpec, {"prompt": prompt, "cwd": str(Path.cwd()), "by_person": True, **_plain(options)})
    submitted = lifecycle.submit(state, spec, background=False)
    [described] = records.describe(state, [await drive_and_deliver(Worker(state, background=False), submitted.id)])
    return Result(**{field.name: described[field.name] for field in fields(Result)})


def add_job(
    name: str, schedule: str, prompt: str = "", *, home: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Save a job for the daemon to run, and return its JSON."""
    state = _home(home)
    job = jobs.add(state, name=name, schedule=schedule, prompt=prompt, **{"cwd": str(Path.cwd()), **_plain(options)})
    return jobs.describe(state, [job])[0]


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


def _home(path: str | Path | None) -> Home:
    return _open(Path(path).expanduser().absolute() if path else home_path())


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return (
            [*map(plain, value)]
            if isinstance(value, list | tuple)
            else str(value)
            if isinstance(value, Path)
            else value
        )

    return {"timezone" if name == "tz" else name: plain(value) for name, value in options.items()}
