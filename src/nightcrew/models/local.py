"""The `local:` provider: a small model on this machine, for a first look with no key."""

import asyncio
import fcntl
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from nightcrew.config.settings import Model
from nightcrew.models.local_prompt import ANSWER, CLOSE, NEEDS, OPEN, THOUGHT, Prompter
from nightcrew.models.request import ModelError, OnText, Reply, Request, ToolCall
from nightcrew.runs import handover
from nightcrew.runs.entries import Usage
from nightcrew.text import one_line

LONGEST_REPLY = 1000  # in tokens, unless the settings say more: a small model that rambles does so for minutes
_FOR_THE_ENGINE = ("HOME", "PYTHON", "LD_", "DYLD_", "MISTRALRS_", "CANDLE_", "RAYON_")  # it outlives a run, so no keys


class Engine:
    """The way to a model's process, which `local_engine` runs. The first run that needs it starts it."""

    def __init__(self, name: str) -> None:
        from huggingface_hub import cached_assets_path

        self.source = Path(download(name)).resolve()
        self.prompter = Prompter(self.source)
        weights = sorted((str(file), file.stat().st_mtime_ns) for file in self.source.glob("model*.safetensors"))
        self.kept = cached_assets_path("nightcrew", name, sha256(repr(weights).encode()).hexdigest()[:12])

    async def generate(self, **request: Any) -> AsyncGenerator[dict[str, Any]]:
        """Closing this stops the reply."""
        reader, writer = await asyncio.open_unix_connection(sock=self._connect())
        with closing(writer), suppress(ConnectionError):
            writer.write(json.dumps(request).encode() + b"\n")
            async for line in reader:
                match json.loads(line):
                    case {"done": True}:
                        return
                    case {"error": error}:
                        raise ModelError("too_long" if "length" in error else "refused", one_line(error, 500))
                    case event:
                        yield event
        raise ModelError("flaky", f"The model's process ended. Is there enough free memory? See {self.kept}/log.")

    def _connect(self) -> socket.socket:
        address = self.kept / "socket"
        self.kept.mkdir(parents=True, exist_ok=True)
        self.kept.chmod(0o700)
        with (self.kept / "pid").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return handover.connect(address)
            address.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener, (self.kept / "log").open("w") as log:
                handover.with_address(address, listener.bind)
                listener.listen(socket.SOMAXCONN)
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "nightcrew.models.local_engine", self.source, self.kept],
                    stdin=listener.fileno(),
                    stdout=log,
                    stderr=log,
                    env={name: value for name, value in os.environ.items() if name.startswith(_FOR_THE_ENGINE)},
                    cwd="/",
                    start_new_session=True,
                )
                (self.kept / "pid").write_text(str(process.pid))
                return handover.connect(address)


engine_of = cache(Engine)


class LocalClient:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.context_window = model.context_window or 8192

    def cost(self, usage: Usage) -> int:
        return 0

    async def ask(self, request: Request, on_text: OnText = None) -> Reply:
        try:
            return await self._generate(request, on_text)
        except (OSError, TemplateError) as error:
            raise ModelError("setup", one_line(str(error), 500)) from error

    async def _generate(self, request: Request, on_text: OnText) -> Reply:
        engine = await asyncio.to_thread(engine_of, self._model.name)
        events = engine.generate(
            prompt=engine.prompter.prompt(request),
            bias=engine.prompter.bias(request) if request.tools and await _needs_a_tool(engine, request) else {},
            max_tokens=min(request.max_output_tokens, self._model.max_output_tokens or LONGEST_REPLY),
            temperature=self._model.settings.get("temperature", 0.0),
            **({"grammar": engine.prompter.grammar(request), "grammar_type": "lark"} if request.tools else {}),
        )
        text, shown, usage, finish = "", 0, Usage(cost=0), None
        async with aclosing(events):
            async for event in events:
                text, finish = text + event.get("text", ""), event.get("finish", finish)
                if "usage" in event:
                    usage = Usage(event["usage"][0], event["usage"][1], cost=0)
                prose = text.partition(ANSWER)[2] if request.tools else text
                if on_text and prose[shown:]:
                    on_text(prose[shown:])
                    shown = len(prose)
        prose, calls = parse_reply(text) if request.tools else (text, [])
        return Reply(prose, calls, usage, finish)


async def _needs_a_tool(engine: Engine, request: Request) -> bool:
    if not (prompt := engine.prompter.sorting(request)):
        return True
    async with aclosing(engine.generate(prompt=prompt, grammar=NEEDS, grammar_type="regex", temperature=0)) as events:
        return "".join([event.get("text", "") async for event in events]) != "talk"


def download(name: str) -> str:
    """The model's folder. The first time, this fetches it from Hugging Face, with a progress bar."""
    from huggingface_hub import snapshot_download

    if (folder := Path(name).expanduser()).is_dir():
        return str(folder)
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
    except Exception as error:
        raise ModelError("setup", f"Cannot download {name}: {one_line(str(error), 300)}") from error


def parse_reply(text: str) -> tuple[str, list[ToolCall]]:
    """The answer, or the thought and its call. The grammar allows nothing else, unless the reply was cut off."""
    thought, _, rest = text.removeprefix(THOUGHT).partition("\n")
    if f"\n{rest}".startswith(ANSWER):
        return rest.removeprefix(ANSWER.lstrip()), []
    try:
        call = json.loads(rest.strip().removeprefix(OPEN).removesuffix(CLOSE))
    except ValueError:
        return thought, []
    return thought, [ToolCall(os.urandom(4).hex(), call["name"], call["arguments"])]
