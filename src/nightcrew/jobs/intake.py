"""Looking at a job's source, and storing the items that are new to it. A key is stored once, whoever looks."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from sqlalchemy import bindparam, select

from nightcrew.errors import NightcrewError, StoreError
from nightcrew.home import Home
from nightcrew.jobs.sources import Item, Look
from nightcrew.jobs.spec import JobSpec, open_source
from nightcrew.jobs.tables import item_blobs, items, jobs, watches
from nightcrew.runs import blobs
from nightcrew.store.database import in_pages
from nightcrew.text import clip

ITEM_TEXT = 1_000_000
ROWS_A_STEP, BYTES_A_STEP = 200, 10_000_000

_KEYS = select(items.c.key).where(items.c.job_id == bindparam("job_id"))
_CURSOR = select(watches.c.cursor).where(
    watches.c.job_id == bindparam("job_id"), watches.c.source == bindparam("source")
)


class SourceDownError(NightcrewError):
    pass


@dataclass(frozen=True)
class Baseline:
    """What a source lists at a job's start, which counts as seen."""

    keys: set[str]
    cursor: dict[str, Any]


class Intake:
    def __init__(self, home: Home, job_id: str, spec: JobSpec) -> None:
        """Raises UsageError."""
        self._home, self._spec, self._name = home, spec, str(spec.watch)
        self._whose = {"job_id": job_id, "source": self._name}
        self.source = open_source(home, job_id, spec)

    async def look(self) -> float | None:
        """Store what is new, and return in how many seconds more may be whole. Raises SourceDownError."""
        cursor = self._home.db.value(_CURSOR, self._whose)
        if cursor is None and not self._spec.backfill:
            self.begin(await self._baseline())
            return None
        look = await self._read(cursor or {}, self._wants(), self._store)
        self._note(look.passed_over, "seen")
        if look.cursor != cursor:
            self._save(look.cursor)
        return look.again_in

    async def look_once(self) -> None:
        """With time for a file that has just come to show that it is whole."""
        if again_in := await self.look():
            await asyncio.sleep(again_in)
            await self.look()

    async def preview(self) -> list[Item]:
        """What `look_once` would store."""
        cursor, found = self._home.db.value(_CURSOR, self._whose) or {}, dict[str, Item]()
        for _ in range(2):
            look = await self._read(cursor, self._wants(), lambda step: found.update({i.key: i for i in step}))
            if found or not look.again_in:
                break
            await asyncio.sleep(look.again_in)
        return list(found.values())

    def baseline(self) -> Baseline:
        """Blocks, so call it outside a transaction. Raises SourceDownError."""
        with ThreadPoolExecutor() as thread:  # the caller may have an event loop of its own
            return thread.submit(asyncio.run, self._baseline()).result()

    def begin(self, baseline: Baseline) -> None:
        with self._home.db.write():
            if not self.has_begun():
                self._note(baseline.keys, "old")
                self._save(baseline.cursor)

    def has_begun(self) -> bool:
        return self._home.db.value(_CURSOR, self._whose) is not None

    async def _baseline(self) -> Baseline:
        keys: set[str] = set()

        def wants(key: str) -> bool:
            keys.add(key)
            return False

        return Baseline(keys, (await self._read({}, wants, self._store)).cursor)

    async def _read(
        self, cursor: dict[str, Any], wants: Callable[[str], bool], take: Callable[[list[Item]], object]
    ) -> Look:
        look, step, size = Look(dict(cursor), wants), list[Item](), 0
        try:
            async for item in self.source.items(look):
                if wants(item.key):
                    step.append(item)
                    size += len(item.text) + sum(len(data) for _, data in item.files)
                if len(step) >= ROWS_A_STEP or size > BYTES_A_STEP:
                    take(step)
                    step, size = [], 0
                    await asyncio.sleep(0)
        except StoreError:
            raise
        except Exception as error:
            why = str(error) if isinstance(error, NightcrewError) else f"{error!r}."
            raise SourceDownError(self._home.env.mask(f"The source `{self._name}` failed. {why}")) from error
        if step:
            take(step)
        return look

    def _wants(self) -> Callable[[str], bool]:
        known = cache(lambda: set(self._home.db.values(_KEYS, self._whose)))
        return lambda key: _hashed(key) not in known()

    def _store(self, step: list[Item]) -> None:
        home, by_key = self._home, {_hashed(item.key): item for item in step}
        with home.db.write():
            for key in self._unknown(list(by_key)):
                files = [blobs.store(home, data, name) for name, data in by_key[key].files]
                text = clip(by_key[key].text, ITEM_TEXT).replace("\0", "").encode(errors="replace").decode()
                row = {"job_id": self._whose["job_id"], "key": key, "status": "waiting", "wake_at": time.time()}
                row |= {"text": home.env.mask(text), "files": list(map(asdict, files))}
                item_id = home.db.value(items.insert().returning(items.c.id), row)
                for sha256 in {file.sha256 for file in files}:
                    home.db.execute(item_blobs.insert(), {"item": item_id, "sha256": sha256})

    def _note(self, keys: Iterable[str], status: str) -> None:
        row = {"job_id": self._whose["job_id"], "status": status}
        for hashed in in_pages(set(map(_hashed, keys)), 5000):
            with self._home.db.write():
                if unknown := self._unknown(hashed):
                    self._home.db.execute(items.insert(), [row | {"key": key} for key in unknown])

    def _unknown(self, keys: list[str]) -> list[str]:
        known = set(self._home.db.values(_KEYS.where(items.c.key.in_(keys)), self._whose))
        return [key for key in keys if key not in known] if self._is_current() else []

    def _save(self, cursor: dict[str, Any]) -> None:
        with self._home.db.write():
            if self._is_current():
                self._home.db.execute(watches.delete().where(watches.c.job_id == self._whose["job_id"]))
                self._home.db.execute(watches.insert(), self._whose | {"cursor": cursor})

    def _is_current(self) -> bool:
        """The job may have been removed or changed during the look."""
        return bool(self._home.db.value(select(jobs.c.watch).where(jobs.c.id == self._whose["job_id"])) == self._name)


def backfill(home: Home, job_id: str) -> None:
    """What was there at the job's start counts as new after all."""
    home.db.execute(items.delete().where(items.c.job_id == job_id, items.c.status == "old"))
    home.db.execute(watches.delete().where(watches.c.job_id == job_id))


def _hashed(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:24]
