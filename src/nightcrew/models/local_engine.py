"""The process that holds a local model, for all of a user's runs. It answers one connection at a time, in JSON lines.

It keeps the prompts that it has read, so that a run need not read the tools again, and ends when it has been idle.
On a processor, mistralrs forgets none of them, so this process starts afresh before it fills the machine.
"""

import json
import math
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import psutil
from mistralrs import ChatCompletionRequest, Runner, Which

from nightcrew.models import local_weights

IDLE_SECONDS = 600
Event = dict[str, Any]


@cache
def load(source: Path, kept: Path) -> Any:
    if not (kept / local_weights.WEIGHTS).exists():
        local_weights.write(source, kept)
    (as_given := kept / "as_given.jinja").write_text("{{ messages[0].content }}", encoding="utf-8")
    return Runner(cast(Any, Which.Plain)(str(kept), from_uqff=local_weights.WEIGHTS), jinja_explicit=str(as_given))


def generate(runner: Any, prompt: str, bias: dict[str, float] | None = None, **options: Any) -> Iterator[Event]:
    messages = [{"role": "user", "content": prompt}]
    by_token = {int(token): more for token, more in bias.items()} if bias else None
    request = ChatCompletionRequest(messages, "default", stream=True, logit_bias=by_token, **options)
    for chunk in runner.send_chat_completion_request(request):
        yield {"text": chunk.choices[0].delta.content or "", "finish": chunk.choices[0].finish_reason}
        if chunk.usage:
            yield {"usage": [chunk.usage.prompt_tokens, chunk.usage.completion_tokens]}


def answer(line: bytes, source: Path, kept: Path) -> Iterator[Event]:
    yield {}  # writing it fails if the run has given up waiting
    try:
        yield from generate(load(source, kept), **json.loads(line))
        yield {"done": True}
    except Exception as error:
        yield {"error": str(error)}


def serve(listener: socket.socket, source: Path, kept: Path) -> None:
    listener.settimeout(IDLE_SECONDS)
    this, ceiling = psutil.Process(), math.inf
    while this.memory_info().rss < ceiling:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            return
        with connection, suppress(ConnectionError):
            for event in answer(connection.makefile("rb").readline(), source, kept):
                connection.sendall(json.dumps(event).encode() + b"\n")
        if ceiling == math.inf and load.cache_info().currsize:
            ceiling = this.memory_info().rss + psutil.virtual_memory().available / 2
    os.execv(sys.executable, sys.orig_argv)  # with the same listener, so that those who wait lose nothing


if __name__ == "__main__":
    serve(socket.socket(fileno=sys.stdin.fileno()), *map(Path, sys.argv[1:]))
    os._exit(0)
