"""Time limits that strike when a test says so. A short real one strikes early on a machine that stalls."""

import asyncio
import threading
import time


class Clock:
    """The time of the event loops on the test's own thread."""

    def __init__(self, monkeypatch):
        self._thread, self._over = threading.current_thread(), threading.Event()
        self._ahead, self._loop = 0, None
        monkeypatch.setattr(asyncio.BaseEventLoop, "time", lambda loop: self._read(loop))

    def _read(self, loop):
        if threading.current_thread() is not self._thread:
            return time.monotonic()
        self._loop = loop
        return time.monotonic() + self._ahead

    def jump(self, seconds):
        self._ahead += seconds
        self._loop.call_soon_threadsafe(int)  # so that it looks at its timers again

    def jump_when(self, condition, seconds):
        def watch():
            while not self._over.wait(0.03):
                if condition():
                    return self.jump(seconds)

        threading.Thread(target=watch, daemon=True).start()

    def stop(self):
        self._over.set()
