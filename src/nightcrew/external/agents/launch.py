"""The surroundings that an outside agent starts in."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nightcrew.external.agents import state
from nightcrew.external.agents.recipe import TOKEN, URL, recipe
from nightcrew.home import Home
from nightcrew.locks import is_locked

_XDG = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}


def own_home(home: Home, name: str) -> Path:
    return state.folder(home) / name


def token_file(home: Home, name: str) -> Path:
    return state.folder(home) / f"{name}.token"


def environment(home: Home, name: str, url: str, token: str) -> dict[str, str]:
    """No provider's key, and nothing that leads to the user's own copy of the agent."""
    own, foreign = own_home(home, name), (f"{name.upper()}_", "PYTHONPATH", "PYTHONHOME")
    inherited = home.env.for_commands(home.config.execution.pass_env)
    env = {key: value for key, value in inherited.items() if not key.startswith(foreign)}
    env |= {f"XDG_{kind}_HOME": str(own / path) for kind, path in _XDG.items()}
    direct = ",".join(filter(None, ["127.0.0.1", env.get("no_proxy") or env.get("NO_PROXY")]))
    env |= {"HOME": str(own), "NIGHTCREW_HOME": str(home.path), "no_proxy": direct, "NO_PROXY": direct}
    return env | recipe(name).environment(own) | {URL: url, TOKEN: token}


def become(home: Home, name: str, arguments: list[str], warn: Callable[[str], None]) -> NoReturn:
    """What the shim does: run the managed copy against the daemon's gateway."""
    program = state.usable(home, name).program(home)
    token = token_file(home, name).read_text().strip()
    # Not `home.url`, which may be a public one, behind a proxy's sign-in.
    server, announced = home.config.server, home.path / "server.url"
    if is_locked(announced):
        url = announced.read_text().strip()
    else:
        url = server.local_url(server.port)
        warn(f"{name} has no model while the daemon is not running. Run `nightcrew daemon start`.")
    os.execve(program, [str(program), *arguments], environment(home, name, url, token))
