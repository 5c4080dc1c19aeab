"""A job's paths in a form that holds on another machine."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nightcrew.jobs.importers.native import FREE_TEXT
from nightcrew.runs.spec import BACKENDS_AFAR

_PATH = re.compile(r"(?:^|(?<=\bfile:)|(?<=\bfiles:))/[^,]+")


def relative(options: dict[str, Any]) -> dict[str, Any]:
    """The same options, with each path written from `cwd` or from the user's home folder where it is inside one."""
    cwd = Path(options.get("cwd", "/"))

    def shortened(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(shortened, value))
        return _PATH.sub(lambda match: _shortest(Path(match[0]), cwd), value) if isinstance(value, str) else value

    return options | {key: shortened(options[key]) for key in _naming_paths(options)}


def portable(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Its `cwd` is written from `folder` if they share a repository, else from the home folder, else not at all."""
    moved = {key: value for key, value in relative(options).items() if key not in ("cwd", "machine")}
    cwd, folder = Path(options.get("cwd", "/")), folder.resolve()
    repository = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder.parent)
    if cwd.resolve().is_relative_to(repository) and repository != Path("/"):
        return moved | {"cwd": os.path.relpath(cwd.resolve(), folder)}
    start = _shortest(cwd, Path("/"))
    return moved | ({"cwd": start} if start == "/" or start.startswith("~") else {})


def from_folder(cwd: str, folder: Path) -> str:
    return os.path.normpath(folder.resolve() / posixpath.expanduser(cwd))  # an unknown ~user stays as it is


def still_local(options: dict[str, Any], written: dict[str, Any]) -> Iterator[str]:
    if "cwd" not in written:
        yield f"It starts in {options['cwd']}, which is left out. In another home it starts where it is imported."
    places = [f"{place}/" for place in (Path.home(), options.get("cwd", "/")) if str(place) != "/"]
    for key, value in written.items():
        values = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
        is_path = key in _naming_paths(written) and any(map(_PATH.search, values))
        if is_path or any(place in each for place in places for each in values):
            yield f"Its `{key}` names a path of this machine, which is written as it is."


def _naming_paths(options: dict[str, Any]) -> list[str]:
    """Commands and prompts are the user's own words, and a workdir afar is no path of this machine."""
    afar = options.get("host") or str(options.get("backend")).startswith(BACKENDS_AFAR)
    words = {*FREE_TEXT, "cwd", "workdir" if afar else ""} - {"watch" if "files:" in str(options.get("watch")) else ""}
    return [key for key in options if key not in words]


def _shortest(path: Path, cwd: Path) -> str:
    if cwd != Path("/") and path.is_relative_to(cwd):
        return str(path.relative_to(cwd))
    if Path.home() != Path("/") and path.is_relative_to(Path.home()):
        return str("~" / path.relative_to(Path.home()))
    return str(path)
