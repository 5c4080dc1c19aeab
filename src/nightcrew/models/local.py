"""The `local:` provider: a small model inside this process, for a first look with no key.

Such models' chat templates know no tools, so calls are prompted for, with a worked example, and parsed from the text.
"""

import asyncio
import json
import os
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from nightcrew.config.settings import Model
from nightcrew.models.request import Message, ModelError, OnText, Reply, Request, ToolCall, ToolOutput, UserText
from nightcrew.runs.entries import Usage
from nightcrew.text import one_line

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_one_at_a_time = ThreadPoolExecutor(1)  # a second request would only halve the speed of both

_EXAMPLE_CALL = ToolCall("example", "shell_exec", {"command": "whoami"})
_EXAMPLE: list[Message] = [
    UserText("Run whoami and tell me which user I am."),
    Reply("", [_EXAMPLE_CALL]),
    ToolOutput(_EXAMPLE_CALL, "guest"),
    Reply("You are the user guest."),
]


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
        runner = _load(self._model.name)
        from mistralrs import ChatCompletionRequest

        chat = ChatCompletionRequest(
            list(_chat(request)),
            "default",
            max_tokens=request.max_output_tokens,
            temperature=self._model.settings.get("temperature", 0.0),
            repetition_penalty=1.05,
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
        if show and prose[shown:]:
            show(prose[shown:])
        return Reply(prose, calls, usage, finish)


def download(name: str) -> str:
    """The model's folder. The first time, this fetches it from Hugging Face, with a progress bar."""
    from huggingface_hub import snapshot_download

    if (folder := Path(name).expanduser()).is_dir():
        return str(folder)
    try:
        return snapshot_download(name, allow_patterns=["*.json", "model*.safetensors"])
    except Exception as error:
        raise ModelError("setup", f"Cannot download {name}: {one_line(str(error), 300)}") from error


@cache
def _load(name: str) -> Any:
    os.environ.setdefault("RUST_LOG", "error")
    from mistralrs import Runner, Which

    which: Any = Which.Plain(model_id=download(name))
    return Runner(which, in_situ_quant="Q8_0")  # unquantised, it is ten times slower


def _chat(request: Request) -> Iterator[dict[str, str]]:
    system = request.system
    if request.tools:
        listed = "\n".join(
            f"- {t.name}({', '.join(t.parameters.get('required', []))}): {t.description}" for t in request.tools
        )
        system += (
            f"\n\nYou have these tools:\n{listed}\n"
            f'To use one, reply only {OPEN}[{{"name": "TOOL", "arguments": {{…}}}}]{CLOSE}. '
            "Once you have its result, answer in plain words."
        )
    yield {"role": "system", "content": system}
    for message in [*(_EXAMPLE if request.tools else []), *request.messages]:
        match message:
            case UserText(text):
                yield {"role": "user", "content": text}
            case ToolOutput(call, text):
                yield {"role": "user", "content": f"Result of {call.name}:\n{text}\n\nNow answer in plain words."}
            case Reply(text, calls):
                written = json.dumps([{"name": call.name, "arguments": call.args} for call in calls])
                yield {"role": "assistant", "content": f"{text}{OPEN}{written}{CLOSE}" if calls else text}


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
