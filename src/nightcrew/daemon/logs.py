"""The log that the daemon and its children share."""

import logging

from nightcrew.home import Home
from nightcrew.text import visible


def keep_log(home: Home, *, echo: bool) -> None:
    """Append to logs/daemon.log, which the daemon rotates, and also log to stderr if `echo`."""

    class Masking(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return visible(home.env.mask(super().format(record)))

    (home.path / "logs").mkdir(exist_ok=True)
    file = logging.FileHandler(home.path / "logs" / "daemon.log", encoding="utf-8")
    handlers: list[logging.Handler] = [file, logging.StreamHandler()] if echo else [file]
    for handler in handlers:
        handler.setFormatter(Masking("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=handlers, level=logging.WARNING, force=True)
    logging.getLogger("nightcrew").setLevel(logging.INFO)
