import asyncio
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from nightcrew.app import open_home
from nightcrew.chats.feature import Chats
from nightcrew.runs.runner import Runner
from nightcrew.runs.scopes import Everything
from tests.support.apps.discord import Discord
from tests.support.apps.mail import Mail
from tests.support.apps.slack import Slack
from tests.support.apps.telegram import Telegram


@pytest.fixture
def connect(request, crew):
    """Starts the stand-in with this name, and adds its channel."""
    with ExitStack() as stack:

        def start(name):
            makers = {"telegram": Telegram, "slack": Slack, "discord": Discord}
            app = stack.enter_context(makers[name]() if name in makers else Mail(request.getfixturevalue("mailbox")))
            crew.configure(channels=crew.config.get("channels", {}) | {name: app.settings})
            return app

        yield start


@pytest.fixture(params=["telegram", "slack", "discord", "mail"])
def app(request, connect):
    yield (started := connect(request.param))
    assert started.faults == []


@pytest.fixture
def serving(crew, spawned, monkeypatch):
    """The daemon's listeners and a worker, in a thread of this process, which spares a test the daemon's start."""

    for pause in ("dispatch.PAUSE", "dispatch.LONG_PAUSE", "progress.SHOW_EVERY"):
        monkeypatch.setattr(f"nightcrew.chats.{pause}", 0)

    @contextmanager
    def serve(*apps):
        home, runner = open_home(crew.path), asyncio.Runner(loop_factory=asyncio.new_event_loop)

        async def work():
            with suppress(asyncio.CancelledError), home.wakeup.receiving():
                async with asyncio.TaskGroup() as group:
                    group.create_task(Chats().serve(home))
                    group.create_task(Runner(Everything(home, 0)).run())

        task = (loop := runner.get_loop()).create_task(work())

        def run():
            with runner:
                loop.run_until_complete(task)

        (thread := threading.Thread(target=run, daemon=True)).start()
        try:
            for each in apps:
                each.await_listener()
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join(30)
            for lock in (crew.path / "owners").glob("*@*"):  # as if its process had ended
                lock.unlink()

    return serve
