import asyncio
import shutil
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from nightcrew.policy import access
from nightcrew.runs.feature import features
from nightcrew.runs.runner import Runner
from nightcrew.runs.scopes import Everything
from nightcrew.server import address
from nightcrew.server.app import serve as serve_http
from tests.support.crew import absent, eventually

expect.set_options(timeout=30_000)


async def web(home):
    access.token(home)
    with address.bind(home) as listener, address.announced(home, listener):
        stop = Future()
        try:
            await asyncio.to_thread(serve_http, home, listener, stop)
        finally:
            stop.set_result(None)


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


def as_if_a_daemon_ran(monkeypatch):
    """Or a detached process would start."""
    monkeypatch.setattr("nightcrew.runs.owners.daemon_runs", lambda *_: True)
    monkeypatch.setattr("nightcrew.runs.dispatch.spawn", lambda *_: None)


@pytest.fixture
def still_api(crew, monkeypatch):
    """A client of the server alone: nothing is run, fired or delivered."""
    as_if_a_daemon_ran(monkeypatch)
    with serving(crew, web(crew.home)) as client:
        yield client


@pytest.fixture
def api(crew, monkeypatch):
    """A client of a server with every service at work."""
    as_if_a_daemon_ran(monkeypatch)
    home = crew.home
    work = Runner(Everything(home, 0)).run()
    with serving(crew, web(home), work, *(feature.serve(home) for feature in features(home))) as client:
        yield client


@pytest.fixture
def asking(crew):
    """The built-in default persona, which asks before a call that changes things."""
    (crew.path / "personas" / "default.toml").unlink()


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or absent("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def stranger(browser, api):
    """A browser that is not signed in. A script's error, or a breach of the pages' own policy, fails the test."""
    with browser.new_context(base_url=str(api.base_url)) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: faults.append(said.text) if "Security Policy" in said.text else None)
        page.questions = []
        page.on("dialog", lambda dialog: (page.questions.append(dialog.message), dialog.accept()))
        yield page
    assert not faults


@pytest.fixture
def page(stranger, crew):
    stranger.goto(crew.json("dashboard")["url"])
    return stranger


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()
