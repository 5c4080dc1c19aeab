"""Ctrl-C and its kin, for a command that drives work in the foreground."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import typer

PATIENCE = 5.0


def work_then_report(work: Coroutine[Any, Any, object], report: Callable[[], int]) -> NoReturn:
    """Exit with the report's code, or with 130 if a signal stopped the work.

    A second Ctrl-C must not raise in the middle of a commit, as asyncio's own does. It is let pass while the work
    winds up; if that takes too long, it ends the process as kill -9 would.
    """
    with asyncio.Runner() as runner:
        loop, stopped_at = runner.get_loop(), None
        task = loop.create_task(work)

        def stop(*_: object) -> None:
            nonlocal stopped_at
            if stopped_at is None:
                stopped_at = time.monotonic()
                if not loop.is_closed():
                    loop.call_soon_threadsafe(task.cancel)
            elif time.monotonic() - stopped_at > PATIENCE:
                os._exit(130)

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        heard = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # not so under nohup
        before = {number: signal.signal(number, stop) for number in heard}
        try:
            loop.run_until_complete(asyncio.wait([task]))
            if not task.cancelled():
                task.result()
            runner.close()
            code = report()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    raise typer.Exit(130 if task.cancelled() else code)
