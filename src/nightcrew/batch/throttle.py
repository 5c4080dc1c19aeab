"""How many items may be in flight: halved by a rate limit, and raised again by replies, as TCP does."""

import time

from nightcrew.runs.journal import Event
from nightcrew.runs.records import Run
from nightcrew.runs.session import Observer

BURST = 1.0  # refusals this close together are one piece of news


class Throttle(Observer):
    def __init__(self, most: int) -> None:
        self._most, self._room, self._halved_at = most, float(most), -BURST

    @property
    def limit(self) -> int:
        return int(self._room)

    def back_off(self) -> None:
        self._room, self._halved_at = max(self._room / 2, 1), time.monotonic()

    def event(self, run: Run, event: Event) -> None:
        if event.kind == "model":
            self._room = min(self._room + 1 / self.limit, self._most)
        elif event.data.get("fault") == "rate_limit" and time.monotonic() - self._halved_at > BURST:
            self.back_off()
