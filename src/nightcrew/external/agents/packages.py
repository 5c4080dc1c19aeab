"""Fetching a program from PyPI or npm into a folder of its own, where it becomes `bin/NAME`."""

import json
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from nightcrew.errors import NightcrewError, UsageError

LATEST = "latest"
Execute = Callable[..., None]  # takes a command's words, logs what it prints, and raises if it fails


class Package(Protocol):
    def check(self, version: str, staged: Path | None) -> str:
        """Which tools will do the work. Changes nothing, and raises UsageError with the mend."""

    def install(self, program: Path, version: str, staged: Path | None, execute: Execute) -> str:
        """Make `program`, in a folder that does not exist yet, and return the version that it has."""


def _uv() -> list[str]:
    if program := shutil.which("uv"):
        return [program]
    return [sys.executable, "-m", "uv"] if find_spec("uv") else []


@dataclass(frozen=True)
class PyPi:
    name: str
    extras: str
    pythons: tuple[int, ...]  # the minor versions that it runs on

    def check(self, version: str, staged: Path | None) -> str:
        python = self._python()
        if not _uv() and subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode:
            raise UsageError(f"{python} cannot make a virtualenv. Run `sudo apt install python3-venv`, or install uv.")
        if staged and not any(staged.glob(f"{self.name.replace('-', '_')}-*.whl")):
            mend = f"pip wheel --wheel-dir {staged} '{self._requirement(version)}'"
            raise UsageError(f"No wheel of {self.name} is staged. With a network, run: {mend}")
        return f"{python}, with {'uv' if _uv() else 'pip'}"

    def install(self, program: Path, version: str, staged: Path | None, execute: Execute) -> str:
        folder, python = program.parents[1], program.with_name("python")
        wanted = [*(["--no-index", "--find-links", staged] if staged else []), self._requirement(version)]
        if uv := _uv():
            execute(*uv, "venv", "--no-project", "--python", self._python(), folder)
            execute(*uv, "pip", "install", "--compile-bytecode", "--python", python, *wanted)
        else:
            execute(self._python(), "-m", "venv", folder)
            execute(python, "-m", "pip", "install", "--no-input", *wanted)
        places = [str(place) for place in folder.glob("lib/*/site-packages")]
        return next(iter(distributions(name=self.name, path=places))).version

    def _requirement(self, version: str) -> str:
        return f"{self.name}[{self.extras}]{'' if version == LATEST else f'=={version}'}"

    def _python(self) -> str:
        if sys.version_info.minor in self.pythons:
            return sys.executable
        if found := next(filter(None, (shutil.which(f"python3.{minor}") for minor in reversed(self.pythons))), None):
            return found
        first, last = self.pythons[0], self.pythons[-1]
        raise UsageError(f"{self.name} needs Python 3.{first} to 3.{last}. Get one with `uv python install 3.{last}`.")


@dataclass(frozen=True)
class Npm:
    """A package whose program is a native one, in an optional dependency for each platform."""

    name: str

    def check(self, version: str, staged: Path | None) -> str:
        if not (npm := shutil.which("npm")):
            mend = "brew install node" if sys.platform == "darwin" else "sudo apt install npm"
            raise UsageError(f"{self.name} comes from npm, which is not on PATH. Run `{mend}`.")
        if staged and not (staged / "_cacache").is_dir():
            mend = f'npm install --ignore-scripts --cache {staged} --prefix "$(mktemp -d)" {self.name}@{version}'
            raise UsageError(f"No package of {self.name} is staged. With a network, run: {mend}")
        return npm

    def install(self, program: Path, version: str, staged: Path | None, execute: Execute) -> str:
        folder, source = program.parents[1], ["--offline", "--cache", staged] if staged else []
        program.parent.mkdir(parents=True)
        # Its install script would only pick a build, which is done here without running anything.
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--include=optional", "--prefix", folder]
        execute("npm", "install", *options, *source, f"{self.name}@{version}")
        musl = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
        builds = {path.parents[1].name: path for path in folder.glob(f"node_modules/*/bin/{program.name}")}
        if not builds:
            raise NightcrewError(f"{self.name} {version} has no build for this machine.")
        best, *others = sorted(builds, key=lambda name: (("musl" in name) != musl, "baseline" not in name))
        for name in others:
            builds[name].unlink()
        program.symlink_to(builds[best])
        return str(json.loads((folder / "node_modules" / self.name / "package.json").read_bytes())["version"])
