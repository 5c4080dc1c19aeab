"""The `local:` provider: a small model inside this process, for a first look with no key."""

import asyncio
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from nightcrew.config.settings import Model
from nightcrew.models.local_prompt import ANSWER, CLOSE, OPEN, Prompter
from nightcrew.models.request import ModelError, OnText, Reply, Request, ToolCall
from nightcrew.runs.entries import Usage
from nightcrew.text import one_line

QUANTISATION = "Q4K"  # at Q8_0, an AVX2 processor reads a prompt seven times as slowly
PROMPTS_KEPT = 4  # each holds up to a gigabyte
LONGEST_REPLY = 1000  # in tokens, unless the settings say more: a small model that rambles does so for minutes
_one_at_a_time = ThreadPoolExecutor(1)  # a second request would only halve the speed of both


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
        runner, prompter = _load(self._model.name)
        from mistralrs import ChatCompletionRequest

        chat = ChatCompletionRequest(
            [{"role": "user", "content": prompter.prompt(request)}],
            "default",
            max_tokens=min(request.max_output_tokens, self._model.max_output_tokens or LONGEST_REPLY),
            temperature=self._model.settings.get("temperature", 0.0),
            grammar=prompter.grammar(request) if request.tools else None,
            grammar_type="lark" if request.tools else None,
            stream=True,
        )
        text, shown, usage, finish = "", 0, Usage(cost=0), None
        for chunk in runner.send_chat_completion_request(chat):
            if abandoned.is_set():
                break
            text, finish = text + (chunk.choices[0].delta.content or ""), chunk.choices[0].finish_reason
            if show and (prose := text.partition("<")[0])[shown:]:
                show(prose[shown:])
                shown = len(prose)
            if chunk.usage:
                usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens, cost=0)
        prose, calls = parse_calls(text)
        match calls:
            case [ToolCall(name=ANSWER.name, args={"text": str(prose)})]:
                calls = []
        if show and prose[shown:]:
            show(prose[shown:])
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


@cache
def _load(name: str) -> tuple[Any, Prompter]:
    """The quantised weights are kept in memory alone: the engine's writer hangs with less than some 25 GB free."""
    os.environ.setdefault("RUST_LOG", "error")
    from mistralrs import Runner, Which

    folder = download(name)
    prompter, weights = Prompter(Path(folder)), cast(Any, Which.Plain)(model_id=folder)
    with TemporaryDirectory() as scratch:
        (as_given := Path(scratch, "template.jinja")).write_text("{{ messages[0].content }}", encoding="utf-8")
        runner = Runner(weights, in_situ_quant=QUANTISATION, jinja_explicit=str(as_given), prefix_cache_n=PROMPTS_KEPT)
    return runner, prompter


def parse_calls(text: str) -> tuple[str, list[ToolCall]]:
    """The prose of a reply, and its calls. A call that cannot be read is kept, so that the model hears of it."""
    calls = []
    for written in re.findall(f"(?s){OPEN}(.*?)(?:{CLOSE}|$)", text):
        try:
            found = json.loads(written)
            entries = [
                (str(e["name"]), dict(e.get("arguments", {}))) for e in (found if isinstance(found, list) else [found])
            ]
            calls += [ToolCall(os.urandom(4).hex(), name, args) for name, args in entries]
        except (ValueError, KeyError, TypeError):
            calls.append(ToolCall(os.urandom(4).hex(), "unreadable", written))
    return text.partition(OPEN)[0].rstrip(), calls
