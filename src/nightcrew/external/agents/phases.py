"""What each phase of an install does. Every one can be done again, and says what it did."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nightcrew.backends.ending import kill_marked
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.external.agents import cards, launch, service, state
from nightcrew.external.agents.recipe import recipe
from nightcrew.external.agents.state import Install, Phase
from nightcrew.external.model_proxy import tokens
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.models.request import ASSUMED_WINDOW
from nightcrew.runs.spec import this_machine
from nightcrew.text import clip, replace_file


@dataclass(frozen=True)
class Work:
    home: Home
    install: Install
    offline: bool = False
    say: Callable[[str], None] = lambda line: None  # a line that a tool printed

    @property
    def staged(self) -> Path | None:
        return state.folder(self.home) / "wheels" if self.offline else None

    @property
    def settings_file(self) -> Path:
        return launch.own_home(self.home, self.install.name) / recipe(self.install.name).settings_file

    def do(self, phase: Phase) -> str:
        return str(getattr(self, phase)())

    def still_holds(self, phase: Phase) -> bool:
        """Whether what a finished phase made is still there."""
        home, name = self.home, self.install.name
        match phase:
            case "provision_venv":
                return self.install.program(home).exists()
            case "configure":
                return self.settings_file.exists() and state.shim(home, name).exists() and self._has_token()
            case "register":
                published = {(card["metadata"]["agent_id"], card["metadata"]["host"]) for card in cards.peers(home)}
                return (name, this_machine()) in published
        return True

    def toolchain(self) -> str:
        folder = state.folder(self.home)
        place = folder if folder.exists() else self.home.path
        if not os.access(place, os.W_OK | os.X_OK) or not place.is_dir():
            raise UsageError(f'{place} is no folder that you can write to. Run `sudo chown -R "$USER" {place}`.')
        return recipe(self.install.name).package.check(self.install.version, self.staged)

    def provision_venv(self) -> str:
        install, program = self.install, self.install.program(self.home)
        kill_marked(self._marks)  # the installer of an attempt that was killed
        shutil.rmtree(program.parents[1], ignore_errors=True)
        program.parents[2].mkdir(exist_ok=True)
        install.version = recipe(install.name).package.install(program, install.version, self.staged, self._execute)
        if not program.exists():
            raise NightcrewError(f"Version {install.version} has no `{install.name}` command.")
        return f"{install.name} {install.version}, in {program.parents[1]}"

    def configure(self) -> str:
        home, name = self.home, self.install.name
        window = catalog.settings(home, catalog.default_name(home)).context_window or ASSUMED_WINDOW
        recipe(name).configure(self.settings_file, window)
        if not self._has_token():
            replace_file(launch.token_file(home, name), tokens.issue(home, name))
        command = shlex.join([sys.executable, "-m", "nightcrew", "--home", str(home.path), "agent", "exec", name])
        replace_file(state.shim(home, name), f'#!/bin/sh\nexec {command} -- "$@"\n')
        state.shim(home, name).chmod(0o700)
        return str(self.settings_file)

    def register(self) -> str:
        return f"Its card is published as {cards.publish(self.home, self.install)}."

    def enable(self) -> str:
        return service.enable(self.home, self.install)

    def smoke_test(self) -> str:
        from nightcrew.external.agents import smoke

        return asyncio.run(smoke.test(self.home, self.install))

    def _has_token(self) -> bool:
        file = launch.token_file(self.home, self.install.name)
        return file.exists() and tokens.bearer_of(self.home, file.read_text().strip()) is not None

    @property
    def _marks(self) -> dict[str, str]:
        return {"NIGHTCREW_INSTALL": self.install.id}

    def _execute(self, *words: object) -> None:
        argv, lines = list(map(str, words)), []
        env = {key: value for key, value in self.home.env.for_commands().items() if key != "PYTHONPATH"}
        self.say(f"$ {shlex.join(argv)}")
        with subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=state.folder(self.home),
            env=env | self._marks,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                for line in filter(None, map(str.strip, process.stdout or ())):
                    lines.append(line)
                    self.say(line)
            except BaseException:
                kill_marked(self._marks)
                raise
        if process.returncode:
            said = clip(" ".join([line for line in lines if "A complete log" not in line][-4:]), 600)
            raise NightcrewError(f"The installer exited with status {process.returncode}. It said: {said}")
