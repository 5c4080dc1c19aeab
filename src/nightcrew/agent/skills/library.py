"""The skills of a home: each folder under `skills/`, at any depth, that holds a SKILL.md."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from nightcrew.errors import NotFoundError, UsageError, suggest
from nightcrew.home import Home
from nightcrew.text import one_line, read_text

SIZE_LIMIT = 200_000
SUMMARY_WIDTH = 1024
_PACKAGES = {"node_modules", "venv", "site-packages", "__pycache__"}
_SUPPORT = {"references", "templates", "assets", "scripts"}  # a SKILL.md in these folders of a skill is an example
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    summary: str
    body: str
    folder: Path

    def __str__(self) -> str:
        return f'<skill name="{self.name}" folder="{self.folder}">\n{self.body}\n</skill>'

    def read(self, relative: str) -> str:
        """One of the files that lie beside its SKILL.md."""
        path = (self.folder / relative).resolve()
        if not path.is_relative_to(self.folder.resolve()):
            raise UsageError(f"'{relative}' lies outside the skill '{self.name}'.")
        return read_text(path, SIZE_LIMIT)


def files(home: Home) -> Iterator[Path]:
    """Each SKILL.md, the shallowest first. Links are followed, but to no folder twice."""
    root = home.path / "skills"
    folders, seen = deque([root]), set()
    while folders:
        folder = folders.popleft()
        with suppress(OSError):
            stat = folder.stat()
            if (identity := (stat.st_dev, stat.st_ino)) in seen:
                continue
            seen.add(identity)
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            file = next((each.name for each in entries if each.name.lower() == "skill.md" and folder != root), None)
            passed_over = _PACKAGES | _SUPPORT if file else _PACKAGES
            inner = (Path(each) for each in entries if each.name[0] != "." and each.name not in passed_over)
            folders += filter(os.path.isdir, inner)
            if file:
                yield folder / file


def paths(home: Home) -> dict[str, Path]:
    """Each skill's file by all its names. Where two want one, a path beats a folder, and that the front matter."""
    found = list(files(home))
    known = {path.parent.relative_to(home.path / "skills").as_posix(): path for path in found}
    for path in found:
        known.setdefault(path.parent.name, path)
    for path in found:
        with suppress(UsageError):
            known.setdefault(_load(path).name, path)
    return known


def find(home: Home, name: str) -> Skill:
    known = paths(home)
    if name not in known:
        raise NotFoundError(
            f"Unknown skill '{name}'. {suggest(name, known)} Skills are {home.path}/skills/NAME/SKILL.md."
        )
    return _named(home, known[name], known)


def read(home: Home, address: str) -> str:
    """A skill by its name, or NAME/PATH for one of its files."""
    names = (name for name in paths(home) if f"{address}/".startswith(f"{name}/"))
    name = max(names, key=len, default=address.partition("/")[0])
    skill, relative = find(home, name), address[len(name) + 1 :]
    return skill.read(relative) if relative else str(skill)


def survey(home: Home) -> tuple[list[Skill], list[str]]:
    """The skills that can be read, and what is wrong with each of the others."""
    skills, faults, known = [], [], paths(home)
    for path in dict.fromkeys(known.values()):
        try:
            skills.append(_named(home, path, known))
        except UsageError as error:
            faults.append(str(error))
    return skills, faults


def _named(home: Home, path: Path, known: dict[str, Path]) -> Skill:
    """Under the best name that leads to it, and not to a namesake."""
    skill = _load(path)
    names = (skill.name, path.parent.name, path.parent.relative_to(home.path / "skills").as_posix())
    return replace(skill, name=next(name for name in names if known.get(name) == path))


def _load(path: Path) -> Skill:
    try:
        stat = path.stat()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return _parse(path, (stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=1024)
def _parse(path: Path, stamp: tuple[int, int]) -> Skill:
    text = read_text(path, SIZE_LIMIT)
    match = _FRONT_MATTER.match(text)
    if not match and text.lstrip().startswith("---"):
        raise UsageError(f"{path}: The front matter never ends. Close it with a line of ---.")
    front, body = (match[1], match[2].strip()) if match else ("", text.strip())
    if not (summary := _field(front, "description") or body.partition("\n")[0].lstrip("# ")):
        raise UsageError(f"{path} is empty. Write the skill's instructions in it.")
    name = re.sub(r"\s#.*", "", _field(front, "name")).strip().strip("'\"")
    return Skill(one_line(name) or path.parent.name, one_line(summary, SUMMARY_WIDTH), body or summary, path.parent)


def _field(front: str, key: str) -> str:
    """Read as lines, since many published skills are no valid YAML: `description: Use when: …`."""
    match = re.search(rf"(?mi)^{key}[ \t]*:[ \t]*(?:[>|][+-]?)?(.*(?:\n(?:[ \t].*)?$)*)", front)
    value = match[1].strip() if match else ""
    return value[1:-1] if value[:1] in ("'", '"') and value[0] == value[-1] else value
