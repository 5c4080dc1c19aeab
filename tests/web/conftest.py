import asyncio
import threading
from contextlib import contextmanager, suppress

import httpx2
import pytest

from nightcrew.runs.dispatch import LocalDispatcher
from nightcrew.runs.worker import Worker
from nightcrew.web import address
from nightcrew.web.feature import Web
from tests.support.crew import eventually


@contextmanager
def serving(crew, *services):
    """Some of the daemon's services in this process, which spares each test a daemon's imports."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()

    async def serve():
        with suppress(asyncio.CancelledError):
            async with asyncio.TaskGroup() as group:
                for service in services:
                    group.create_task(service)

    task = loop.create_task(serve())

    def run():
        with runner:  # closed here, since Playwright keeps a loop running on the main thread
            loop.run_until_complete(task)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        eventually(lambda: address.is_served(crew.home))
        headers = {"Authorization": f"Bearer {crew('dashboard', '--token').out.strip()}"}
        with httpx2.Client(base_url=crew.home.url, headers=headers, timeout=60, trust_env=False) as client:
            yield client
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()


@pytest.fixture
def still_api(crew, monkeypatch):
    """A client of the server alone: nothing is run, fired or delivered."""
    monkeypatch.setattr("nightcrew.runs.owners.daemon_runs", lambda *_: True)  # or a detached worker would start
    with serving(crew, Web().serve(crew.home)) as client:
        yield client


@pytest.fixture
def api(crew, monkeypatch):
    """A client of a server with every service at work."""
    monkeypatch.setattr("nightcrew.runs.owners.daemon_runs", lambda *_: True)
    home = crew.home
    dispatching = LocalDispatcher().serve(Worker(home, background=True))
    with serving(crew, dispatching, *(feature.serve(home) for feature in home.features)) as client:
        yield client


@pytest.fixture
def asking(crew):
    """The built-in default persona, which asks before a call that changes things."""
    (crew.path / "personas" / "default.toml").unlink()
