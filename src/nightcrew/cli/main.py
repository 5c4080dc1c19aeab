"""The entry point. A command's module is imported only when it is called, which keeps every start quick."""

import gc
import json
import os
import sys
import threading
from contextlib import suppress
from io import TextIOWrapper
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from nightcrew import lazy_imports
from nightcrew.errors import NightcrewError, UsageError, unknown

START_SECONDS = 3.0
# name: (a function or a Typer under nightcrew.cli, what it is for)
SECTIONS = {
    "Start": {
        "demo": ("demo:demo", "Watch a real job run from schedule to delivery, in a scratch home."),
        "init": ("setup:init", "Write a config.yaml and a .env to start from."),
        "doctor": ("setup:doctor", "Check the set-up, and say how to mend what is wrong."),
        "run": ("run:run", "Run a prompt now."),
        "chat": ("chat:chat", "Talk with the agent."),
        "report": ("report:report", "The morning page: what ran, what failed, what waits, what it cost."),
    },
    "Work": {
        "cron": ("cron:app", "Schedule prompts."),
        "runs": ("runs:app", "See, follow, cancel, continue and undo runs."),
        "batch": ("batch:app", "Run one prompt over many items."),
        "board": ("board:app", "Cards that become runs."),
        "dashboard": ("dashboard:dashboard", "Print the link that signs you in to the dashboard."),
        "daemon": ("daemon:app", "The process that fires jobs and sends their results."),
    },
    "Control": {
        "personas": ("personas:app", "Whose prompt, rights and budget a run has."),
        "approvals": ("approvals:app", "Calls and questions that wait for you."),
        "budget": ("budget:app", "Spending caps, and what was spent."),
        "audit": ("audit:app", "Every tool call and every decision."),
    },
    "Other machines and agents": {
        "remote": ("remote:app", "Hand a task to an agent on another machine."),
        "agent": ("agent:app", "Install and govern Hermes or OpenCode."),
        "bus": ("bus:app", "Messages between agents."),
        "mcp": ("mcp:mcp", "Serve the cron, memory, remote and bus tools to another agent, on stdio."),
        "workers": ("workers:workers", "The daemons and commands that are working on this database."),
    },
    "Data": {
        "memory": ("memory:app", "What agents remember, and its history."),
        "deliveries": ("deliveries:app", "What was sent, and what was not."),
        "channels": ("deliveries:channels", "Try the channels in config.yaml."),
        "backends": ("backends:app", "Where commands can run, and what each place lacks."),
        "backup": ("backup:backup", "Save the home to one file."),
        "restore": ("backup:restore", "Fill a home from a backup."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
# What only stops or shows things, and so must work while config.yaml is wrong: commands, and verbs of any command.
HARMLESS = {
    *("doctor", "report", "workers", "dashboard", "backup"),
    *("stop", "pause", "cancel", "remove", "deny", "revoke", "dismiss"),
    *("list", "show", "status", "logs", "log", "history", "next", "wait", "grants", "hosts", "search", "verify"),
    *("spend", "diff", "files", "state", "items"),
}


class LazyGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if (rest[0] if rest and isinstance(command, TyperGroup) else name) in HARMLESS:
            from nightcrew.app import leniently
            from nightcrew.cli.common import warn

            ctx.with_resource(leniently(lambda fault: warn(f"{fault} Until it is mended, no work can be started.")))
        return name, command, rest

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise unknown("command", cmd_name, COMMANDS)
        target, summary = COMMANDS[cmd_name]
        found = resolve_name(f"nightcrew.cli.{target}")
        holder = typer.Typer(rich_markup_mode=None, add_completion=False)
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name, help=summary, no_args_is_help=True)
        else:
            holder.command(cmd_name, short_help=summary)(found)
        return typer.main.get_group(holder).commands[cmd_name]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), summary) for name, (_, summary) in section.items()])


app = typer.Typer(
    cls=LazyGroup,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback(invoke_without_command=True)
def root(
    ctx: typer.Context,
    home: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="The state folder. Default: $NIGHTCREW_HOME, else ~/.nightcrew."),
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with an error.")] = False,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """AI agents that work while nobody watches.

    What you schedule happens once, survives a crash, stays in budget, and tells you the truth.
    """
    if home:
        os.environ["NIGHTCREW_HOME"] = str(home.expanduser().absolute())
    if version:
        from importlib.metadata import version as installed

        print("nightcrew", installed("nightcrew"))
    elif ctx.invoked_subcommand is None:
        print(ctx.get_help())


def invoke(arguments: list[str]) -> int:
    """Run one command, and return its exit code."""
    options = list(takewhile(lambda argument: argument != "--", arguments))
    try:
        wanted = [*(option for option in options if option != "--debug"), *arguments[len(options) :]]
        return typer.main.get_command(app).main(wanted, "nightcrew", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        if "--debug" in options:
            raise
        fault = in_words(error)
        print(f"Error: {fault}" if "\nOptions:" not in str(fault) else fault, file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": str(fault)}))
        return fault.exit_code


def in_words(error: Exception) -> NightcrewError:
    match error:
        case NightcrewError():
            return error
        case typer.TyperException():
            return UsageError(error.format_message())
        case OSError():
            return NightcrewError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    return NightcrewError(f"A fault in nightcrew: {error!r}. Run it again with --debug for the traceback.")


def _collect_garbage_from_now_on() -> None:
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


def main() -> NoReturn:
    # Imports make a million objects that all stay. Looking for garbage among them takes 40% of a start.
    gc.disable()
    lazy_imports.install()
    later = threading.Timer(START_SECONDS, _collect_garbage_from_now_on)
    later.daemon = True
    later.start()
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    code = invoke(sys.argv[1:])
    with suppress(OSError, KeyboardInterrupt):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)  # all is committed, and taking the model layer apart would take a third of a second
