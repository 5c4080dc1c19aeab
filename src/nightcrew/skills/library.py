"""The skills of a home: `skills/NAME/SKILL.md`, also one folder deeper, as Hermes sorts them into categories."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from nightcrew.errors import NotFoundError, UsageError, suggest
from nightcrew.home import Home
from nightcrew.text import one_line, read_text

SIZE_LIMIT = 200_000
SUMMARY_WIDTH = 1024
_FILE = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"  # a skill from macOS or Windows may spell it either way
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


def paths(home: Home) -> dict[str, Path]:
    """Each skill's file, by the name of its folder."""
    root = home.path / "skills"
    direct = sorted(root.glob(f"[!.]*/{_FILE}"))
    skills = {path.parent for path in direct}
    sorted_in = [path for path in sorted(root.glob(f"[!.]*/[!.]*/{_FILE}")) if path.parents[1] not in skills]
    return {path.parent.name: path for path in (*sorted_in, *direct)}


def find(home: Home, name: str) -> Skill:
    known = paths(home)
    if name not in known:
        raise NotFoundError(
            f"Unknown skill '{name}'. {suggest(name, known)} Skills are {home.path}/skills/NAME/SKILL.md."
        )
    return _load(known[name])


def survey(home: Home) -> tuple[list[Skill], list[str]]:
    """The skills that can be read, and what is wrong with each of the others."""
    skills, faults = [], []
    for path in paths(home).values():
        try:
            skills.append(_load(path))
        except UsageError as error:
            faults.append(str(error))
    return skills, faults


def _load(path: Path) -> Skill:
    stat = path.stat()
    return _parse(path, (stat.st_mtime_ns, stat.st_size))


@lru_cache(maxsize=1024)
def _parse(path: Path, stamp: tuple[int, int]) -> Skill:
    text = read_text(path, SIZE_LIMIT)
    match = _FRONT_MATTER.match(text)
    if not match and text.lstrip().startswith("---"):
        raise UsageError(f"{path}: The front matter never ends. Close it with a line of ---.")
    front, body = (match[1], match[2].strip()) if match else ("", text.strip())
    if not (summary := _description(front) or body.partition("\n")[0].lstrip("# ")):
        raise UsageError(f"{path} is empty. Write the skill's instructions in it.")
    return Skill(path.parent.name, one_line(summary, SUMMARY_WIDTH), body or summary, path.parent)


def _description(front: str) -> str:
    """Read as lines, since many published skills are no valid YAML: `description: Use when: …`."""
    match = re.search(r"(?mi)^description[ \t]*:[ \t]*(?:[>|][+-]?)?(.*(?:\n(?:[ \t].*)?$)*)", front)
    value = match[1].strip() if match else ""
    return value[1:-1] if value[:1] in ("'", '"') and value[0] == value[-1] else value
