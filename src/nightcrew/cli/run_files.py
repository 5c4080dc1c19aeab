"""`runs files`."""

import hashlib
from pathlib import Path
from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, print_table, say
from nightcrew.cli.options import RunId
from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.runs import attachments, blobs, records
from nightcrew.runs.blobs import Blob


def files(
    run_id: RunId,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="Save them in this folder.")] = None,
    json: Json = False,
) -> None:
    """List the files that a run attached, or save them."""
    home = open_home()
    found = attachments.of_run(home, records.find(home, run_id).id)
    if to:
        _save(home, found, to)
    if json:
        return print_json([vars(file) for file in found])
    if to and found:
        return say("\n".join(str(to / file.name) for file in found))
    rows = [(file.name, file.media_type, f"{file.size:,}") for file in found]
    print_table(("name", "type", "bytes"), rows, "This run attached no files.")


def _save(home: Home, found: list[Blob], folder: Path) -> None:
    try:
        for file in found:
            if (path := folder / file.name).exists() and hashlib.sha256(path.read_bytes()).hexdigest() != file.sha256:
                raise ConflictError(f"{path} exists, and differs. Move it away, or give another --to.")
        for file in found:
            blobs.save(home, file, folder / file.name)
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}.") from None
