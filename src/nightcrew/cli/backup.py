"""`backup` and `restore`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, say, short_time

File = Annotated[Path, typer.Argument(metavar="FILE", help="The backup: a zip file.")]


def backup(
    file: File,
    env: Annotated[bool, typer.Option(help="Whether .env, with its secrets, goes in.")] = True,
    json: Json = False,
) -> None:
    """Save the database, settings, personas, skills and memory to one file. Safe while the daemon runs."""
    from nightcrew.ops.backup import back_up

    saved = back_up(open_home(), file, with_env=env)
    if json:
        return print_json(saved)
    say(f"Saved {_contents(saved)} to {saved['path']} ({saved['bytes']:,} bytes).")
    say("It holds .env with its secrets, unencrypted: keep it private." if saved["env"] else "It holds no .env.")


def restore(
    file: File,
    force: Annotated[bool, typer.Option("--force", help="Replace the home's data, and keep a backup of it.")] = False,
    json: Json = False,
) -> None:
    """Fill a home from a backup, in whichever database the home uses."""
    from nightcrew.ops import restore

    restored = restore.restore(open_home(), file, force=force)
    if json:
        return print_json(restored)
    say(f"Restored {_contents(restored)}, as of {short_time(restored['created_at'])}.")
    if restored["set_aside"]:
        say(f"What they replaced is in {restored['set_aside']}.")
    if not restored["env"]:
        say("The backup holds no .env.")
    say("Jobs fire, and open runs go on, once you run `nightcrew daemon start`.")


def _contents(backup: dict[str, Any]) -> str:
    return f"{sum(backup['rows'].values()):,} rows and {len(backup['files']):,} files"
