"""What is installed, and where. One file holds it, so that a switch or an upgrade takes effect in one rename.

agents/state.json      the checkpoint
agents/install.log     what each phase did, as JSON lines
agents/bin/NAME        the shim
agents/programs/ID/    a virtualenv or an npm prefix
agents/NAME/           the agent's HOME
agents/wheels/         what --offline installs from
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ValidationError

from nightcrew.errors import NotFoundError, UsageError, unknown
from nightcrew.external.agents.recipe import NAMES, recipe
from nightcrew.home import Home
from nightcrew.locks import try_lock
from nightcrew.text import replace_file
from nightcrew.units import iso

Phase = Literal["toolchain", "provision_venv", "configure", "register", "enable", "smoke_test"]
PHASES: tuple[Phase, ...] = get_args(Phase)


class Step(BaseModel):
    status: Literal["pending", "done", "skipped", "failed"] = "pending"
    at: float | None = None
    detail: str = ""


class Install(BaseModel):
    name: str
    version: str
    id: str
    phases: dict[Phase, Step] = {phase: Step() for phase in PHASES}
    keeper: Literal["systemd", "daemon"] | None = None  # of its service

    @classmethod
    def new(cls, name: str, version: str) -> "Install":
        return cls(name=name, version=version, id=f"{name}-{os.urandom(4).hex()}")

    def program(self, home: Home) -> Path:
        return folder(home) / "programs" / self.id / "bin" / self.name

    def is_usable(self, home: Home) -> bool:
        done = self.phases["provision_venv"].status == self.phases["configure"].status == "done"
        return done and self.program(home).exists()


class State(BaseModel):
    current: Install | None = None
    successor: Install | None = None  # takes the place of `current` once it works


def folder(home: Home) -> Path:
    return home.path / "agents"


def shim(home: Home, name: str) -> Path:
    return folder(home) / "bin" / name


def load(home: Home) -> State:
    path = folder(home) / "state.json"
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return State()
    except ValidationError:
        raise UsageError(f"{path} is damaged. Delete it, and run `nightcrew agent install NAME`.") from None


def save(home: Home, state: State) -> None:
    replace_file(folder(home) / "state.json", state.model_dump_json(indent=2))


def installed(home: Home, name: str | None = None) -> Install:
    """The install, whole or not. Raises NotFoundError with the mend."""
    current = load(home).current
    if current is None or name not in (None, current.name):
        install = f"nightcrew agent install {recipe(name or NAMES[0]).name}"
        if current:
            raise NotFoundError(f"The installed agent is {current.name}, not {name}. `{install} --switch` replaces it.")
        what = f"The agent {name} is not" if name else "No outside agent is"
        raise NotFoundError(f"{what} installed. Run `{install}`.")
    return current


def usable(home: Home, name: str | None = None) -> Install:
    if not (install := installed(home, name)).is_usable(home):
        raise UsageError(f"The install of {install.name} is not complete. Run `nightcrew agent bootstrap`.")
    return install


@contextmanager
def in_use(home: Home, install: Install) -> Iterator[None]:
    """An upgrade leaves the files of a program that runs."""
    with (install.program(home).parents[1] / ".in-use").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_in_use(programs: Path) -> bool:
    if (mark := programs / ".in-use").exists():
        if not (lock := try_lock(mark)):
            return True
        lock.close()
    return False


def check_phase(name: str) -> Phase:
    if name not in PHASES:
        raise unknown("phase", name, PHASES)
    return name


def log(home: Home, agent: str, phase: Phase, text: str) -> None:
    with (folder(home) / "install.log").open("a", encoding="utf-8") as file:
        print(json.dumps({"at": time.time(), "agent": agent, "phase": phase, "text": home.env.mask(text)}), file=file)


def read_log(home: Home, name: str | None, phase: str | None) -> list[dict[str, Any]]:
    agents = [recipe(name).name] if name else NAMES
    wanted, path, zone = [check_phase(phase)] if phase else PHASES, folder(home) / "install.log", home.zone
    entries = map(json.loads, path.read_bytes().splitlines()) if path.exists() else ()
    found = (entry for entry in entries if entry["agent"] in agents and entry["phase"] in wanted)
    return [entry | {"at": iso(entry["at"], zone)} for entry in found]
