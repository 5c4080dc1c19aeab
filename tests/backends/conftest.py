import socket

import pytest

from tests.support import places
from tests.support.model import call


@pytest.fixture(scope="session")
def servers():
    with places.servers() as started:
        yield started


@pytest.fixture(autouse=True)
def _no_real_engine_or_cloud(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("MODAL_SERVER_URL", "DAYTONA_V2_API_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
        monkeypatch.setenv("MODAL_CONFIG_PATH", str(tmp_path / "modal.toml"))
        yield


@pytest.fixture
def use(servers, crew, monkeypatch):
    """`use(kind, **settings)` sets a backend up, and makes it the default."""
    used = []

    def set_up(kind, **settings):
        used.append(servers.place(kind, crew, monkeypatch, **settings))
        crew.configure(execution=crew.config["execution"] | {"backend": kind})
        return used[-1]

    yield set_up
    for place in used:
        if place.held():
            place.destroy()


@pytest.fixture
def results(crew, model):
    """What the model is told of these steps, in a run that succeeds. A text is a shell line."""

    def run(*steps, options=()):
        model.says(*(call("shell_exec", command=step) if isinstance(step, str) else step for step in steps), "Done.")
        ran = crew.json("run", "Work.", *options)
        assert ran["status"] == "succeeded", ran["error"]
        return model.last.results

    return run
