"""Emptying a long outbox into a webhook."""

import asyncio
import time

from benchmarks.harness import QUICK, report, scratch
from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message
from nightcrew.delivery.routes import Route
from nightcrew.delivery.sender import Sender
from tests.support.chats import Chats

FEW = 40 if QUICK else 400


def seconds_to_send(count):
    with scratch() as (crew, _), Chats() as server:
        home, route = crew.home, Route("webhook", f"{server.url}/hook")
        with home.db.write():
            for number in range(count):
                outbox.post(home, [route], Message(str(number), "job", "A result.", 0), kind="result", run_id=None)
        began = time.perf_counter()
        asyncio.run(Sender(home).flush())
        took = time.perf_counter() - began
        assert [hook.json["id"] for hook in server.hooks] == [*map(str, range(count))]
        return took


def main():
    seconds_to_send(1)  # the imports would flatter the ratio
    few, many = seconds_to_send(FEW), seconds_to_send(10 * FEW)
    figure = f"{many:.1f} s against {few:.1f} s: {many / few:.1f} times"
    report((f"{10 * FEW:,} queued messages to a webhook, against {FEW}", figure, "12 times", many <= 12 * few))


if __name__ == "__main__":
    main()
