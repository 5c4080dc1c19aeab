"""A job as a file, NAME.md: front matter with the keys of the jobs file, then the prompt."""

import re
from pathlib import Path
from typing import Any

from nightcrew.config.load import parse_yaml
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs.importers import native, paths
from nightcrew.jobs.importers.imported_job import ImportedJob, refusal
from nightcrew.text import read_text, replace_file, unseen_fault

SIZE_LIMIT = 8_000_000
_FRONT_MATTER = re.compile(r"(?sm)(\s*^---[ \t]*\n.*?)^---[ \t]*$(.*)")
_FOR_PEOPLE = ("readme", "agents", "claude", "license", "changelog", "contributing")


def files_in(folder: Path) -> list[Path]:
    try:
        found = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".md" and path.name[0] != ".")
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from None
    return [path for path in found if path.stem.lower() not in _FOR_PEOPLE]


def read(home: Home, file: Path) -> ImportedJob:
    text = read_text(file, SIZE_LIMIT)
    if not (match := _FRONT_MATTER.match(text)):
        mend = "Put its options at the top, between two lines of ---, and the prompt below."
        raise refusal(file, 1, f"It has no front matter. {mend}{unseen_fault(text)}")
    entry = parse_yaml(match[1], file)
    if not isinstance(entry, dict):
        raise refusal(file, 2, "The front matter must be lines of `key: value`, such as `schedule: every 1h`.")
    for row, fault in native.misreadings(entry, match[1].split("\n")):
        raise refusal(file, row, fault)
    if prompt := match[2].strip():
        if other := next((key for key in ("prompt", "script") if key in entry), None):
            raise refusal(file, 1, f"It has a `{other}`, and also a prompt below the front matter. Keep one.")
        entry["prompt"] = prompt
    entry.setdefault("name", file.stem)
    try:
        job = native.read(home, entry, file, 1)
    except UsageError as error:
        raise refusal(file, 1, error) from None
    if start := job.options.get("cwd"):
        job.options["cwd"] = paths.from_folder(str(start), file.parent)
    return job


def write(folder: Path, entries: list[dict[str, Any]]) -> list[str]:
    """Returns what a person should look at."""
    warnings = []
    names: set[str] = set()
    for entry in entries:
        options = paths.portable(entry, folder)
        stem = name = options.pop("name")
        while stem.lower() in (*names, *_FOR_PEOPLE) or stem[0] == ".":  # some disks ignore case
            stem, options = f"_{stem}", {"name": name} | options
        names.add(stem.lower())
        prompt = options.pop("prompt", "").strip()
        text = f"---\n{native.as_yaml(options)}---\n" + (f"\n{prompt}\n" if prompt else "")
        replace_file(folder / f"{stem}.md", text)
        warnings += [f"{stem}.md: {warning}" for warning in paths.still_local(entry, options | {"prompt": prompt})]
    stale = [file.name for file in files_in(folder) if file.stem.lower() not in names] if folder.is_dir() else []
    return warnings + [f"{name} was not written by this export. Delete it if its job is gone." for name in stale]
