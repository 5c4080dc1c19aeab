"""How many items may be in flight: halved by a rate limit, and raised again by replies, as TCP does."""

import time

from nightcrew.runs.entries import Entry, ModelFault, ModelReply

BURST = 1.0  # rate limits this close together count as one


class Throttle:
    def __init__(self, most: int) -> None:
        self._most, self._room, self._halved_at = most, float(most), -BURST

    @property
    def limit(self) -> int:
        return int(self._room)

    def back_off(self) -> None:
        self._room, self._halved_at = max(self._room / 2, 1), time.monotonic()

    def observe(self, entry: Entry) -> None:
        match entry:
            case ModelReply():
                self._room = min(self._room + 1 / self.limit, self._most)
            case ModelFault(fault="rate_limit") if time.monotonic() - self._halved_at > BURST:
                self.back_off()
