"""Writes the reference pages from the program: `python -m docs.generate`. A test checks that they are fresh."""

import re
from pathlib import Path
from typing import get_args, get_origin

import typer
from pydantic import BaseModel

from nightcrew.cli.main import SECTIONS, app
from nightcrew.cli.options import RUN_OPTIONS
from nightcrew.config.settings import Config
from nightcrew.units import format_duration

NOTICE = "<!-- Written by `python -m docs.generate`. -->"
ALIASES = {"agent personas", "agent approvals"}
NO_REAL_LIMIT = re.compile(r"; 1<=x<=10{9,}| +\[1<=x<=10{9,}\]")
DURATIONS = {"request_timeout", "dead_after", "rest_after", "expire_after", "retention", "timeout"}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def commands():
    root = typer.main.get_command(app)
    context = typer.Context(root)
    shared = [option for option in root.get_command(context, "run").params if option.name in RUN_OPTIONS]
    yield from ("# Commands", NOTICE)
    yield "This page lists every command and option. Type each after `nightcrew`, and add `--help` to see its entry:"
    yield "```sh\nnightcrew runs list --status failed --json\n```"
    yield "`--json` prints one JSON value. `--debug` shows a traceback with an error."
    yield from ("## Run options", options_table(shared, context))
    for title, section in SECTIONS.items():
        yield f"## {title}"
        for name in section:
            yield from describe(name, root.get_command(context, name), context)


def describe(path, command, context):
    if path in ALIASES:
        yield from (f"### `{path} …`", f"The same as `{path.split()[-1]} …`.")
        return
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            if not inner.hidden:
                yield from describe(f"{path} {name}", inner, context)
        return
    names = {option.name for option in command.params}
    takes_run_options = names >= RUN_OPTIONS.keys()
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    words = [re.sub(r"^\[(.*)\]$", r"\1", (p.metavar or p.name).upper()) for p in arguments]
    usage = [word if p.required else f"[{word}]" for p, word in zip(arguments, words, strict=True)]
    usage += ["[RUN OPTIONS]"] * takes_run_options + ["[--json]"] * ("json" in names)
    yield from (f"### `{' '.join([path, *usage])}`", command.help or "")
    left_out = {"json", *(RUN_OPTIONS if takes_run_options else ())}
    if own := [p for p in command.params if p not in arguments and p.name not in left_out and not p.hidden]:
        yield options_table(own, context)


def options_table(options, context):
    records = [option.get_help_record(context) for option in options]
    return table(["Option", "Meaning"], [[f"`{flag}`", NO_REAL_LIMIT.sub("", text)] for flag, text in records])


def settings():
    yield from ("# Settings", NOTICE)
    yield "This page lists every key of `config.yaml`. A dot stands for nesting, so `budget.daily_usd` is written:"
    yield "```yaml\nbudget:\n  daily_usd: 10\n```"
    yield (
        "`config.yaml` is in the home: `$NIGHTCREW_HOME`, else `~/.nightcrew`. Any value may name a variable of the "
        "environment or of the home's `.env`, as `${NAME}`; quote it inside `{ }`. A running daemon reads a change at "
        "its next use of the key, but `database_url`, `server` and a cluster's `daemon` settings need a restart. "
        "If the file is broken, emptied or removed, the daemon keeps its earlier settings and logs why."
    )
    yield (
        "An unknown key, a setting with no value and an amount with a separator are refused with their line; `null` "
        "leaves a setting out. Until the file is fixed, only commands that stop or show things work. They use the "
        "settings that can still be read, and never guess which database is meant."
    )
    yield table(["Key", "Default", "Meaning"], keys_of(Config, ""))


def keys_of(model, prefix):
    for name, field in model.model_fields.items():
        inner = section_in(field.annotation)
        if field.description:
            yield [f"`{prefix}{field.alias or name}`", default_of(name, field), field.description]
        if inner:
            yield from keys_of(inner, f"{prefix}{name}.{'NAME.' if get_origin(field.annotation) is dict else ''}")


def section_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def default_of(name, field):
    if field.is_required():
        return "required"
    if field.default in (None, [], {}):
        return ""
    return f"`{format_duration(field.default) if name in DURATIONS else str(field.default).lower()}`"


def pages():
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join(page()) + "\n" for page in (commands, settings)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
