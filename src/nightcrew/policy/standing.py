"""How a call stands to the walls: whether it runs inside them, and what it could leak."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nightcrew.backends.walls import private
from nightcrew.backends.walls.plan import Walls
from nightcrew.policy import containment, exposure, paths
from nightcrew.policy.acts import SHELL, Act, FileUse
from nightcrew.policy.personas import Persona
from nightcrew.runs.session import Session
from nightcrew.text import one_line


@dataclass
class Standing:
    walls: Walls | None = None  # those that it runs in, if it is let through
    inside: bool = False  # the walls bound all that it changes
    shortfall: str = ""  # why it is not inside, though the persona wants that
    leaks: list[str] = field(default_factory=list)  # each is a reason to ask


async def standing_of(
    session: Session,
    persona: Persona,
    name: str,
    args: dict[str, Any],
    acts: Sequence[Act],
    is_named: Callable[[str, str], bool],
) -> Standing:
    """`is_named` says whether a rule names a private path, given the path and the word that leads to it."""
    if name != SHELL and not any(isinstance(act, FileUse) for act in acts):
        return Standing()
    line, needs = (str(args.get("command", "")), args.get("needs")) if name == SHELL else ("", None)
    changes = any(act.changes for act in acts if name == SHELL or isinstance(act, FileUse))
    base, backend = Walls.of(session.spec), containment.local_backend(session, needs)
    walls, result = replace(base, read_only=not changes), Standing()
    # File tools need walls only beside commands that could swap a link between our look and their use.
    if not args.get("outside") if persona.contained else name == SHELL and not changes:
        why = await containment.shortfall(session, walls, needs)
        result.walls, result.shortfall = None if why else walls, why or ""
    if result.walls and changes:
        result.inside = name == SHELL or await _edits_inside(session, base, acts)
        result.walls = walls if result.inside else None

    def is_open(path: str, word: str = "") -> bool:
        context = [session.spec.local_path(given) for given in session.spec.context]
        return private.within(Path(path), [*base.read, *context]) or is_named(path, word)

    surveyor = backend.enclosure.surveyor if backend else None
    seen = await exposure.of(session, acts, line, surveyor, contained=result.inside and name == SHELL)
    for path, word in seen.named.items():
        if not is_open(path, word):
            what = "Git's history here holds a .env file" if word == "git" else f"{one_line(path)} is private"
            result.leaks.append(f"{what}. `--allow-read {one_line(path.removesuffix('/objects'))}` opens it.")
    if result.walls:
        opened = map(Path, [*seen.named, *filter(is_open, seen.below)])
        result.walls = replace(walls, read=(*walls.read, *opened), search=tuple(seen.search))
    elif below := [path for path in seen.below if not is_open(path)]:
        result.leaks.append(f"It would read {one_line(min(below))}, which is private, and no wall hides it here.")
    elif seen.unseen and not is_named("", ""):
        result.leaks.append("Which files it reads cannot be seen, and no wall hides the private ones here.")
    if seen.too_wide and not is_named("", ""):
        result.leaks.append(f"It reads through over {private.MOST_FOLDERS:,} folders, too many to check for keys.")
    return result


async def _edits_inside(session: Session, walls: Walls, acts: Sequence[Act]) -> bool:
    real = await paths.resolve(session, [act.subject for act in acts])
    targets = [Path(real.get(act.subject, os.devnull)) for act in acts]
    stores = private.stores(session.home.path)
    return all(
        private.within(path, [walls.workdir, *walls.write])
        and ".git" not in path.parts
        and not (private.by_name(str(path)) or private.within(path, stores))
        for path in targets
    )
