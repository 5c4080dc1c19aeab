"""Runs a second with one, two and three daemons on one PostgreSQL, near it and 5 ms away."""

import asyncio
import threading
import time
from contextlib import suppress
from itertools import product
from urllib.parse import urlsplit

from sqlalchemy import func, select

from benchmarks.harness import QUICK, scratch
from nightcrew.cli.common import print_table
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from tests.support.crew import Crew, eventually
from tests.support.postgres import Postgres

SECONDS = 2 if QUICK else 8
SUCCEEDED = select(func.count()).where(runs.c.status == "succeeded")


def delayed(url, seconds):
    """The URL of a relay that adds so much to each round trip."""
    loop, port = asyncio.new_event_loop(), urlsplit(url).port

    async def copy(reader, writer, delay):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                await asyncio.sleep(delay)
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        answers, questions = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, questions, seconds), copy(answers, writer, 0), return_exceptions=True)

    server = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return url.replace(f":{port}", f":{server.sockets[0].getsockname()[1]}")


def runs_a_second(url, count, delay):
    """With a full queue of one-call runs."""
    with scratch() as (crew, model):
        crew.configure(database_url=url)
        others = [Crew(crew.work / str(n), model.url) for n in range(count)]
        with crew.home.db.write():
            for n in range(100 * SECONDS if not delay else 300):
                lifecycle.submit(crew.home, RunSpec(prompt=f"Task {n}.", label="pool"))
        try:
            for n, other in enumerate(others):
                settings = {"labels": ["pool"], "concurrency": 16}
                other.configure(database_url=delayed(url, delay) if delay else url, daemon=settings)
                other.spawn("daemon", "run", "--quiet", env={"NIGHTCREW_MACHINE": f"m{n}"}, stdout=None, stderr=None)
            eventually(lambda: crew.home.db.value(SUCCEEDED) >= 16, 120)
            before, began = crew.home.db.value(SUCCEEDED), time.monotonic()
            time.sleep(SECONDS)
            return (crew.home.db.value(SUCCEEDED) - before) / (time.monotonic() - began)
        finally:
            for other in others:
                other.close()


if __name__ == "__main__":
    with Postgres() as server:
        rows = [
            (f"{delay * 1000:.0f} ms", count, f"{runs_a_second(server.new_database(), count, delay):.1f}")
            for delay, count in product((0, 0.005), (1, 2, 3))
        ]
    print_table(("round trip", "daemons", "runs a second"), rows)
