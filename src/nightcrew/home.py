"""The state folder, and what every part needs from it."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from zoneinfo import ZoneInfo

from sqlalchemy import text

from nightcrew.config.environment import Environment
from nightcrew.config.load import Loaded, Texts, load
from nightcrew.config.settings import Config
from nightcrew.errors import ConflictError, UsageError
from nightcrew.locks import is_locked
from nightcrew.store.database import Database
from nightcrew.units import machine_zone
from nightcrew.wakeup import CLUSTER_CHANNEL, Wakeup

log = logging.getLogger(__name__)


class Home:
    def __init__(
        self, path: Path, features: Sequence[str], *, lenient: bool = False, earlier: Texts | None = None
    ) -> None:
        """A lenient home opens with what can be made out of a wrong config.yaml. It is only to stop or show things.

        A process that goes on with another's work is given that one's settings, as the `earlier` ones.
        """
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make {path}: {error.strerror}. Point NIGHTCREW_HOME at a folder.") from None
        self.path = path
        self.wakeup = Wakeup(path / "daemon.wakeup")
        self.feature_names, self._lenient = tuple(features), lenient
        self._sources = (path / "config.yaml", path / ".env", path / "server.token")
        self._stamp, self._was_configured = self._current_stamp(), bool(earlier and earlier.config)
        try:
            self._loaded = self._load()
        except UsageError:
            if earlier is None:
                raise
            self._loaded = load(*self._sources, earlier)

    @property
    def config(self) -> Config:
        return self._fresh().config

    @property
    def env(self) -> Environment:
        return self._fresh().env

    @property
    def texts(self) -> Texts:
        """Those of the settings in force."""
        return self._fresh().texts

    @property
    def fault(self) -> str | None:
        """What is wrong with the config.yaml of a lenient home."""
        return self._fresh().fault

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.config.timezone or machine_zone())

    @property
    def url(self) -> str:
        """Where the API and the dashboard are. A daemon that listens records its real port."""
        server = self.config.server
        if server.public_url:
            return server.public_url.rstrip("/")
        with suppress(FileNotFoundError):
            return (self.path / "server.url").read_text().strip()
        return server.local_url(server.port)

    def define_tables(self) -> None:
        """Each feature imports the tables that it owns. Only what works on the whole database needs them all."""
        for name in self.feature_names:
            resolve_name(name)

    @cached_property
    def db(self) -> Database:
        location = self.config.database_url or self.path / "nightcrew.db"
        db = Database(location, self.define_tables, self.config.daemon.dead_after, self._require_sole_use)
        if db.shared:
            self.wakeup.notify_cluster = lambda: db.signal(text(f"NOTIFY {CLUSTER_CHANNEL}"))
        return db

    def _require_sole_use(self, db: Database) -> None:
        """An older nightcrew would go on writing the old format into the upgraded database."""
        locks = (self.path / "daemon.lock", *self.path.glob("owners/*@*"))
        here = any(is_locked(lock) and lock.read_text().strip() != str(os.getpid()) for lock in locks)
        beating = text("SELECT id FROM workers WHERE seen_at + dead_after > extract(epoch FROM clock_timestamp())")
        if here or (db.shared and db.row(beating)):
            raise ConflictError(
                "The database must be upgraded, but an older nightcrew is still working on it. Run `nightcrew daemon "
                "stop`, in a cluster on every machine, and let open runs and chats end. Then try again."
            )

    def _fresh(self) -> Loaded:
        """An edit reaches a long-lived process at its next use; a broken one leaves the last good settings."""
        if (stamp := self._current_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._loaded = self._load()
            except UsageError as error:
                log.warning("%s The earlier settings stay in force.", error)
        return self._loaded

    def _load(self) -> Loaded:
        """An editor empties or moves a file while it saves. That must not lift every cap for the runs in flight."""
        config_size = self._stamp[0][1]
        if self._was_configured and not config_size:
            raise UsageError(f"{self._sources[0]} is empty or gone.")
        self._was_configured = bool(config_size)
        loaded = load(*self._sources)
        if loaded.fault and not self._lenient:
            raise UsageError(loaded.fault)
        return loaded

    def _current_stamp(self) -> list[tuple[int, int]]:
        return [_stamp(path) for path in self._sources]


def _stamp(path: Path) -> tuple[int, int]:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return 0, 0
    return stat.st_mtime_ns, stat.st_size
