"""Each backend, set up for a crew: its settings, what it still holds, and a way to pull it from under a run."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import psutil
import pytest

from nightcrew.backends.base import Tenant
from nightcrew.backends.ending import kill_marked
from tests.support.cloud import require_bubblewrap
from tests.support.crew import absent
from tests.support.docker import IMAGE, Dockerd, busybox_root
from tests.support.sshd import Sshd

REAL = ("local", "sandbox", "docker", "ssh", "singularity")
CLOUDS = ("modal", "daytona")
# Opting in, as in NIGHTCREW_TEST_CLOUDS=modal,daytona, runs the conformance suite on the real service, at a cost.
OPTED_IN = os.environ.get("NIGHTCREW_TEST_CLOUDS", "").split(",")
_CLOUD_KEYS = {"modal": ("MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"), "daytona": ("DAYTONA_API_KEY",)}
_CLOUD_URLS = {"modal": "MODAL_SERVER_URL", "daytona": "DAYTONA_V2_API_URL"}
_USERS_KEYS = {name: os.environ.get(name, "") for names in _CLOUD_KEYS.values() for name in names}


def processes(variable, value):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if value in process.environ().get(variable, ""):
                found.append(process)
    return found


@dataclass
class Place:
    kind: str
    settings: dict = field(default_factory=dict)
    held: object = list  # () -> the sandboxes that exist
    destroy: object = None  # () -> None


class Servers:
    """Each starts when it is first needed, and serves many tests."""

    def __init__(self, stack: ExitStack):
        self._stack = stack

    @cached_property
    def dockerd(self):
        return self._stack.enter_context(Dockerd())

    @cached_property
    def sshd(self):
        return self._stack.enter_context(Sshd())

    @cached_property
    def modal(self):
        from tests.support.modal import Modal

        return self._stack.enter_context(Modal())

    @cached_property
    def daytona(self):
        from tests.support.daytona import Daytona

        return self._stack.enter_context(Daytona())

    @cached_property
    def sif(self):
        engine = Path(shutil.which("apptainer") or absent("Apptainer")).resolve()
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="apptainer-")))
        # Its helpers, such as mksquashfs, lie beside it.
        self.apptainer_env = {"PATH": f"{os.environ['PATH']}:{engine.parent}", "APPTAINER_CONFIGDIR": str(folder)}
        self.apptainer_env["APPTAINER_CACHEDIR"] = str(folder)
        image, root = folder / "busybox.sif", busybox_root(folder / "root")
        for argv in (["build", image, root], ["exec", "--userns", "--no-privs", "--containall", root, "true"]):
            done = subprocess.run([engine, *argv], env=os.environ | self.apptainer_env, capture_output=True, text=True)
            if done.returncode:
                pytest.skip(f"This machine refuses Apptainer: {done.stderr}")
        return image

    def place(self, kind, crew, monkeypatch, real_cloud=False, **settings):
        """Add it to the crew's config."""
        if real_cloud:
            monkeypatch.delenv(_CLOUD_URLS[kind], raising=False)
            for name in _CLOUD_KEYS[kind]:
                monkeypatch.setenv(name, _USERS_KEYS[name])
        place = Place(kind) if real_cloud or kind == "local" else getattr(self, f"_{kind}")(crew, monkeypatch)
        section = {} if kind == "local" else {kind: place.settings | settings}
        crew.configure(execution=crew.config.get("execution", {}) | section)
        return place

    def _docker(self, crew, monkeypatch):
        docker = self.dockerd
        monkeypatch.setenv("DOCKER_HOST", docker.url)
        return Place("docker", {"image": IMAGE}, docker.containers, lambda: docker("rm", "-f", *docker.containers()))

    def _ssh(self, crew, monkeypatch):
        self.sshd.on_path(monkeypatch)
        return Place("ssh", {"host": "box"}, lambda: self.sshd.connections, self.sshd.drop_connections)

    def _sandbox(self, crew, monkeypatch):
        require_bubblewrap()
        return _resident("sandbox", {}, crew)

    def _singularity(self, crew, monkeypatch):
        image = self.sif
        for name, value in self.apptainer_env.items():
            monkeypatch.setenv(name, value)
        return _resident("singularity", {"image": str(image)}, crew)

    def _modal(self, crew, monkeypatch):
        from tests.support.modal import TOKEN

        monkeypatch.setenv("MODAL_SERVER_URL", self.modal.url)
        return _cloud("modal", TOKEN, self.modal)

    def _daytona(self, crew, monkeypatch):
        from tests.support.daytona import KEY

        monkeypatch.setenv("DAYTONA_V2_API_URL", self.daytona.url)
        return _cloud("daytona", {"api_key": KEY}, self.daytona)


@contextmanager
def servers():
    with ExitStack() as stack:
        yield Servers(stack)


def _resident(kind, settings, crew):
    of_this_home = f"{Tenant(crew.home, None, '').name[-7:]}-{kind}"

    def held():
        return processes("NIGHTCREW_SANDBOX", of_this_home)

    def destroy():
        for folder in (crew.path / "places").glob(f"*.{kind}"):
            kill_marked({"NIGHTCREW_SANDBOX": f"nightcrew-{folder.stem}{of_this_home}"})

    return Place(kind, settings, held, destroy)


def _cloud(kind, settings, stand_in):
    return Place(kind, settings, lambda: stand_in.live, lambda: [machine.delete() for machine in stand_in.live])
