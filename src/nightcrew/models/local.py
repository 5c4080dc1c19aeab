"""The `local:` provider: a small model on this machine, for a first look with no key."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from nightcrew.config.settings import Model
from nightcrew.models.local_prompt import ANSWER, CLOSE, OPEN, THOUGHT, Prompter
from nightcrew.models.request import ModelError, OnText, Reply, Request, ToolCall
from nightcrew.runs.entries import Usage
from nightcrew.text import one_line

LONGEST_REPLY = 1000  # in tokens, unless the settings say more: a small model that rambles does so for minutes
_one_at_a_time = ThreadPoolExecutor(1)  # a second request would only halve the speed of both


class Engine:
    """A model's process, which `local_engine` runs. It is started when needed, and ends with this one."""

    def __init__(self, name: str) -> None:
        self.folder = download(name)
        self.prompter = Prompter(Path(self.folder))
        self.process: subprocess.Popen[str] | None = None

    def generate(self, abandoned: threading.Event, **request: Any) -> Iterator[dict[str, Any]]:
        if not self.process or self.process.poll() is not None:
            command = [sys.executable, "-P", "-m", "nightcrew.models.local_engine", self.folder]
            pipe, env = subprocess.PIPE, {"RUST_LOG": "error", **os.environ}
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=env, text=True, start_new_session=True
            )
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        for event in map(json.loads, self.process.stdout):
            if event.get("done"):
                if event["last"]:
                    self.process.wait()
                if event["error"]:
                    raise RuntimeError(event["error"])
                return
            if abandoned.is_set():
                print(file=self.process.stdin, flush=True)
            yield event
        raise RuntimeError(f"The model's process ended with code {self.process.wait()}. Is there enough free memory?")


engine_of = cache(Engine)


class LocalClient:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.context_window = model.context_window or 8192

    def cost(self, usage: Usage) -> int:
        return 0

    async def ask(self, request: Request, on_text: OnText = None) -> Reply:
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        show = (lambda delta: loop.call_soon_threadsafe(on_text, delta)) if on_text else None
        try:
            return await loop.run_in_executor(_one_at_a_time, self._generate, request, show, abandoned)
        except ModelError:
            raise
        except Exception as error:
            raise ModelError("too_long" if "length" in str(error) else "refused", one_line(str(error), 500)) from error
        finally:
            abandoned.set()

    def _generate(self, request: Request, show: Any, abandoned: threading.Event) -> Reply:
        engine = engine_of(self._model.name)
        events = engine.generate(
            abandoned,
            prompt=engine.prompter.prompt(request),
            bias=engine.prompter.bias(request) if request.tools else {},
            max_tokens=min(request.max_output_tokens, self._model.max_output_tokens or LONGEST_REPLY),
            temperature=self._model.settings.get("temperature", 0.0),
            **({"grammar": engine.prompter.grammar(request), "grammar_type": "lark"} if request.tools else {}),
        )
        text, shown, usage, finish = "", 0, Usage(cost=0), None
        for event in events:
            text, finish = text + event.get("text", ""), event.get("finish", finish)
            if "usage" in event:
                usage = Usage(event["usage"][0], event["usage"][1], cost=0)
            prose = text.partition(ANSWER)[2] if request.tools else text
            if show and prose[shown:] and not abandoned.is_set():
                show(prose[shown:])
                shown = len(prose)
        prose, calls = parse_reply(text) if request.tools else (text, [])
        return Reply(prose, calls, usage, finish)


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
