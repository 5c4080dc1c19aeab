"""Ollama's own API. Its OpenAI one cannot set the window, and cuts a long prompt without a word."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.usage import RequestUsage

from nightcrew.config.settings import Model
from nightcrew.models.connections import Connections
from nightcrew.models.request import ModelError, Reply, Request, ToolOutput

DEFAULT_URL = "http://localhost:11434"
RAISED_WINDOW = 16_384  # Ollama's usual 4,096 holds little more than the tools
_OPTIONS = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")


class Ollama:
    def __init__(self, model: Model, url: str | None, key: str) -> None:
        self._model, self._http = model, Connections()
        self.base_url = (url or DEFAULT_URL).rstrip("/").removesuffix("/v1")
        self._http.headers.update({"Authorization": f"Bearer {key}", **model.settings.get("extra_headers", {})})
        self.context_window: int | None = None

    async def find_window(self) -> int:
        """`context_window`, else the Modelfile's, else the server's if that is ample. Never more than the model has."""
        shown = await self._get("show")
        sizes = (size for key, size in shown.get("model_info", {}).items() if key.endswith(".context_length"))
        trained = next(sizes, None)
        own = re.search(r"(?m)^num_ctx\s+(\d+)", shown.get("parameters", ""))
        in_the_cloud = shown.get("remote_host") or "//ollama.com" in self.base_url
        chosen = self._model.context_window or (int(own[1]) if own else trained if in_the_cloud else None)
        if not chosen:
            if not await self._loaded_window():
                await self._get("generate")  # loads it, with the server's default
            chosen = max(await self._loaded_window() or 0, RAISED_WINDOW)
        self.context_window = min(chosen, trained or chosen)
        return self.context_window

    async def _loaded_window(self) -> int | None:
        names = (self._model.name, f"{self._model.name}:latest")
        loaded = (await self._get("ps")).get("models") or []
        return next((each.get("context_length") for each in loaded if each["name"] in names), None)

    async def _get(self, path: str) -> dict[str, Any]:
        response = await self._send(path, None if path == "ps" else {"model": self._model.name})
        return dict(json.loads(await response.aread()))

    async def chat(self, request: Request, show: Callable[[str], None]) -> ai.ModelResponse:
        response = await self._send("chat", self._body(request))
        text, thought, calls, chunk = "", "", [], {}
        try:
            async for line in response.aiter_lines():
                if error := (chunk := json.loads(line)).get("error"):
                    raise exceptions.ModelHTTPError(500, self._model.name, error)
                message = chunk.get("message", {})
                show(message.get("content", ""))
                text, thought = text + message.get("content", ""), thought + message.get("thinking", "")
                calls += [call["function"] for call in message.get("tool_calls") or []]
        finally:
            await response.aclose()
        parts: list[ai.ModelResponsePart] = [ai.ThinkingPart(thought)] if thought else []
        parts += [ai.TextPart(text), *(ai.ToolCallPart(call["name"], call["arguments"]) for call in calls)]
        used = RequestUsage(input_tokens=chunk.get("prompt_eval_count", 0), output_tokens=chunk.get("eval_count", 0))
        answer = ai.ModelResponse(parts, usage=used)
        if chunk.get("done"):
            answer.finish_reason = "length" if chunk.get("done_reason") == "length" else "stop"
        return answer

    def _body(self, request: Request) -> dict[str, Any]:
        settings = self._model.settings
        extra = dict(settings.get("extra_body") or {})
        options = {key: settings[key] for key in _OPTIONS if key in settings} | extra.pop("options", {})
        options |= {"stop": settings["stop_sequences"]} if "stop_sequences" in settings else {}
        options |= {"num_ctx": self.context_window, "num_predict": request.max_output_tokens}
        effort = settings.get("openai_reasoning_effort", settings.get("thinking"))
        if effort is not None:
            extra.setdefault("think", effort if effort in ("low", "medium", "high") else effort not in (False, "none"))
        return extra | {
            "model": self._model.name,
            "messages": list(_messages(request)),
            "tools": [{"type": "function", "function": vars(tool)} for tool in request.tools],
            "options": options,
            "truncate": False,
            "shift": False,
        }

    async def _send(self, path: str, body: dict[str, Any] | None) -> httpx2.Response:
        name = self._model.name
        request = self._http.build_request("POST" if body else "GET", f"{self.base_url}/api/{path}", json=body)
        try:
            response = await self._http.send(request, stream=True)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise ModelError("unreachable", f"The connection to {self.base_url} failed: {error}") from error
        if response.is_success:
            return response
        said = (await response.aread()).decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            said = str(json.loads(said)["error"])
        if re.search("model .*not found", said):
            raise ModelError("setup", f"Ollama has no model '{name}'. Get it with `ollama pull {name}`.")
        if "does not support tools" in said:
            raise ModelError("setup", f"'{name}' cannot call tools. Choose a model that can, or use `--tools none`.")
        kinds = {400: exceptions.ModelRequestRejectedError, 429: exceptions.ModelRateLimitError}
        kind: Any = (kinds | {503: exceptions.ModelUnavailableError}).get(response.status_code)
        raise exceptions.ModelHTTPError.for_category(kind, status_code=response.status_code, model_name=name, body=said)


def _messages(request: Request) -> Iterator[dict[str, Any]]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for message in request.messages:
        if isinstance(message, Reply):
            parts = (message.native or {}).get("parts", ())
            thought = "".join(part.get("content", "") for kind, part in parts if kind == "thinking")
            calls = [{"name": c.name, "arguments": c.args if isinstance(c.args, dict) else {}} for c in message.calls]
            made = [{"function": call} for call in calls]
            yield {"role": "assistant", "content": message.text, "thinking": thought, "tool_calls": made}
        else:
            role = {"role": "tool", "tool_name": message.call.name} if isinstance(message, ToolOutput) else {}
            images = [b64encode(image.load()).decode() for image in message.images]
            yield {"role": "user", **role, "content": message.text, "images": images}
