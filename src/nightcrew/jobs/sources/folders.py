"""Hearing of changes in folders. All share one or two watchers, as each costs a thread, and Linux allows few."""

import asyncio
import logging
import os
from collections.abc import Callable
from pathlib import Path

from watchfiles import Change, awatch

AGAIN = 5.0
log = logging.getLogger(__name__)
logging.getLogger("watchfiles").setLevel(logging.WARNING)


class _Watcher:
    def __init__(self, deep: bool) -> None:
        self._deep = deep
        self._listeners: dict[Callable[[], None], Path] = {}
        self._task: asyncio.Task[None] | None = None

    async def listen(self, folder: Path, changed: Callable[[], None]) -> None:
        self._listeners[changed] = folder.resolve()
        try:
            self._restart()
            await asyncio.Future()
        finally:
            del self._listeners[changed]
            self._restart()

    def _restart(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = asyncio.create_task(self._keep_watching()) if self._listeners else None

    async def _keep_watching(self) -> None:
        await asyncio.sleep(0.05)  # listeners come by the hundred when the daemon starts
        while True:
            try:
                await self._watch()
            except (OSError, RuntimeError) as error:
                log.warning("Folders cannot be watched, so they are read every %d seconds: %s", AGAIN, error)
                await asyncio.sleep(AGAIN)

    async def _watch(self) -> None:
        """Until a folder comes or goes."""
        folders = set(self._listeners.values())
        missing = {folder for folder in folders if not os.access(folder, os.R_OK)}
        for changed, folder in self._listeners.items():
            if folder not in missing:
                changed()  # they look at our first `await`, by when the watcher stands
        options = {"watch_filter": None, "debounce": 200, "step": 100, "ignore_permission_denied": True}
        async for changes in awatch(*folders - missing, recursive=self._deep, yield_on_timeout=True, **options):  # type: ignore[arg-type]
            touched = {folder for _, path in changes for folder in (Path(path), *Path(path).parents)}
            for changed, folder in self._listeners.items():
                if folder in touched:
                    changed()
            gone = (Path(path) in folders for change, path in changes if change == Change.deleted)
            if any(gone) or any(os.access(folder, os.R_OK) for folder in missing):
                return


_WATCHERS = {deep: _Watcher(deep) for deep in (False, True)}


async def listen(folder: Path, changed: Callable[[], None], *, deep: bool) -> None:
    await _WATCHERS[deep].listen(folder, changed)
