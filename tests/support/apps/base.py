"""What the stand-ins for chat apps share. A test plays the person, in the same words on each of them."""

import asyncio
import itertools
import threading
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.crew import eventually


@dataclass
class Shown:
    """A message of the bot's, as a person now sees it."""

    id: object
    place: str
    text: str
    buttons: dict = field(default_factory=dict)  # by label
    raw: object = None
    deleted: bool = False


class App:
    """Subclasses have `settings`, `write`, `forward`, `press`, `deliver_again` and `await_listener`."""

    def __init__(self):
        self.shown, self.toasts, self.typing, self.faults, self.files = [], [], [], [], {}
        self.limited = set()  # the next call of each of these gets a 429
        self.numbers = itertools.count(1)

    def said(self, text):
        return eventually(lambda: [each for each in self.shown if text in each.text and not each.deleted], 40)[-1]

    @property
    def answers(self):
        return [each.text for each in self.shown if not each.text.startswith("Working")]

    @property
    def acknowledged(self):
        return len(self.toasts)

    def is_limited(self, name):
        return name in self.limited and not self.limited.remove(name)


class WebApp(App):
    """HTTP and WebSockets on one loopback port. `faults` collects what the real service would punish."""

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.on_loop(self._start())
        return self

    def __exit__(self, *_):
        self.on_loop(self._stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def on_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(30)

    async def _start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    def find(self, message_id):
        return next((each for each in self.shown if str(each.id) == str(message_id) and not each.deleted), None)
