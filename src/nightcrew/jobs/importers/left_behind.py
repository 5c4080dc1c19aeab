"""What lies beside a jobs file in the home of Hermes or OpenClaw, and is not imported with it."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from nightcrew.home import Home
from nightcrew.memory.store import Memory


def left_behind(home: Home, file: Path) -> Iterator[str]:
    """A line for each thing, with how to bring it."""
    if file.absolute().parent.name != "cron":
        return
    root, memory = file.absolute().parents[1], Memory(home).path
    for folder in (root, root / "memories", root / "workspace"):
        for path in filter(Path.is_file, (folder / "MEMORY.md", folder / "USER.md")):
            command = f"mkdir -p {_word(memory.parent)} && (echo; cat {_word(path)}) >> {_word(memory)}"
            yield f"{path.name}: add it to the memory here, with `{command}`"
        if (path := folder / "SOUL.md").is_file():
            yield (
                f"SOUL.md: save `nightcrew personas show default` as {home.path / 'personas' / 'default.toml'}, "
                f"and put the text of {path} in `system` under [persona.prompt]."
            )
        if (path := folder / "skills").is_dir() and any(path.iterdir()):
            skills = _word(home.path / "skills")
            yield f"skills: copy them with `mkdir -p {skills} && cp -RLn {_word(path)}/. {skills}`, and import again."


def _word(path: Path) -> str:
    return shlex.quote(str(path))
