"""Sets of options that several commands take."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from nightcrew.config.fields import InvalidError
from nightcrew.errors import UsageError

F = TypeVar("F", bound=Callable[..., None])


def text(metavar: str, help: str, *names: str) -> Any:
    return Annotated[str | None, Option(*names, metavar=metavar, help=help, show_default=False)]


def repeated(metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, Option(metavar=metavar, help=f"{help} Repeats.", show_default=False)]


def switch(name: str, help: str) -> Any:
    return Annotated[bool | None, Option(f"--{name}/--no-{name}", help=help, show_default=False)]


RUN_OPTIONS = {
    "backend": text("NAME", "Where commands run. Default: execution.backend."),
    "persona": text("ID", "Whose prompt, rights and budget the run has. Default: the active persona."),
    "model": text("NAME", "A key of `models`, or provider:name."),
    "agent": text("NAME", "Who does the work. Default: the built-in agent."),
    "host": text("ALIAS", "Hand the whole run to this machine of `remote.hosts`."),
    "label": text("LABEL", "Only a daemon with this label takes the run."),
    "workdir": text("FOLDER", "Where commands start. Default: here."),
    "context": repeated("FILE", "Give the model this file: text, an image, PDF, DOCX or XLSX."),
    "worktree": switch("worktree", "Work in a git work tree and branch of the run's own."),
    "share_workdir": switch("share-workdir", "Neither hold the git work tree nor wait for it."),
    "skill": repeated("NAME", "Attach this skill."),
    "memory": text("NAMESPACE", "Whose MEMORY.md the run has."),
    "tools": text("LIST", "Offer only these tools: names or globs, with commas between, or `none`."),
    "allow": repeated("RULE", "Let calls that match TOOL or TOOL(GLOB) through without asking."),
    "allow_read": repeated("PATH", "Let the run read this private path."),
    "allow_write": repeated("PATH", "Let contained commands and edits write here too."),
    "allow_host": repeated("HOST", "Let contained commands and web_fetch reach this host."),
    "max_iterations": text("N", "The most model calls. Default: 100."),
    "timeout": text("DURATION", "The most working time. Default: 1h."),
    "max_cost": text("USD", "The most that the run and its subagents may spend."),
    "check": text("COMMAND", "The run succeeds only if this then exits 0. It gets the answer on stdin."),
}
JobName = Annotated[str, Argument(metavar="NAME", help="A job's name or id.")]
RunId = Annotated[str, Argument(metavar="ID", help="A run's id, or the start of it.")]
Rehearse = Annotated[
    bool, Option("--rehearse", help="Try it on a throwaway copy of the workdir, and send and save nothing.")
]
OUTPUT = {"output": text("ROUTES", "Where the result goes: log, memory, file:PATH, webhook:URL, notify:NAME.")}


def taking(*sets: dict[str, Any]) -> Callable[[F], F]:
    """Give a command these options. Those that were typed reach it as `**options`."""
    annotations = {name: annotation for options in sets for name, annotation in options.items()}

    def decorate(command: F) -> Any:
        @wraps(command)
        def with_typed_options(**arguments: Any) -> None:
            with _named_as_typed():
                command(
                    **{name: value for name, value in arguments.items() if name not in annotations or value is not None}
                )

        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]
        with_typed_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_typed_options.__annotations__ = command.__annotations__ | annotations
        return with_typed_options

    return decorate


@contextmanager
def _named_as_typed() -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        if not error.path:
            raise
        flag = str(error.path[0]).replace("_", "-").replace("timezone", "tz")
        raise UsageError(f"--{flag}: {error.problem}") from None
