import socket

import pytest

from tests.support.model import call
from tests.support.site import Site


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only names that resolve here. No look-up leaves the process."""
    known, real = {"localhost": "127.0.0.1"}, socket.getaddrinfo

    def look_up(host, port, family=0, type=0, proto=0, flags=0):
        name = host.decode() if isinstance(host, bytes) else host
        return real(known.get(name, name), port, family, type, proto, flags | socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return known


@pytest.fixture
def site(crew):
    with Site() as server:
        crew.configure(web_fetch={"allow_private": [server.host]})
        yield server


@pytest.fixture
def other():
    with Site() as server:
        yield server


@pytest.fixture
def fetch(crew, model):
    def result_of(url, **more):
        model.says(call("web_fetch", url=url, **more), "Done.")
        crew("run", "Go")
        return model.last.results[0]

    return result_of
