"""Models behind an API, through pydantic-ai."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from typing import Any, cast
from urllib.parse import urlsplit

import genai_prices
from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model as Engine
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from nightcrew.config.settings import Model
from nightcrew.models import faults, wire
from nightcrew.models.connections import Exchange, exchange
from nightcrew.models.engines import engine_for
from nightcrew.models.ollama import Ollama
from nightcrew.models.request import ASSUMED_WINDOW, ModelError, OnText, Reply, Request
from nightcrew.runs.entries import Usage
from nightcrew.text import one_line
from nightcrew.units import format_duration, to_nano

SEATS = 100  # requests at once on one connection pool, which scans all its connections for each
_LONG_CACHE = re.compile(r"'12?h'")
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".ts.net")


class HostedClient:
    def __init__(self, model: Model, key: str | None, variables: Mapping[str, str]) -> None:
        self._model = model = _as_it_is_served(model)
        self._source = f"{model.provider}:{model.name}"
        self._output_limit = 10**9  # until the server names its own
        self._wants_reasoning = model.provider == "openai-compatible" and model.name.startswith(("deepseek-", "kimi-"))
        self._key, self._variables = key or "none", variables
        self._use(model)
        self._settings = {"cache": True, **model.settings}
        if model.provider in ("ollama", "openai-compatible"):
            self._settings["cache"] = model.settings.get("cache", False)  # they cache a stable prefix unasked
        self.context_window = model.context_window or self._engine.context_window or ASSUMED_WINDOW

    def _use(self, model: Model) -> None:
        self._new_engine = partial(engine_for, model, self._key, self._variables)
        self._engine: Engine | Ollama = self._new_engine()
        self._free_seats = [self._engine] * SEATS

    async def find_window(self) -> None:
        if isinstance(ollama := self._engine, Ollama) and not ollama.context_window:
            async with self._explained():
                try:
                    self.context_window = await ollama.find_window()
                except exceptions.ModelHTTPError as error:
                    if error.status_code not in (404, 405):
                        raise
                    # A proxy that passes on only the OpenAI API.
                    proxy = {"provider": "openai-compatible", "base_url": f"{ollama.base_url}/v1"}
                    self._use(self._model.model_copy(update=proxy))

    async def ask(self, request: Request, on_text: OnText = None) -> Reply:
        await self.find_window()
        request = replace(request, max_output_tokens=min(request.max_output_tokens, self._output_limit))
        mark = None
        if "claude" in self._model.name and self._model.provider != "anthropic":
            request, mark = wire.without_stale_thinking(request)
        self._free_seats = self._free_seats or [self._new_engine()] * SEATS
        engine, show = self._free_seats.pop(), on_text or (lambda _: None)
        try:
            async with self._explained():
                if isinstance(self._engine, Ollama):
                    history = list(wire.made_for(self._source, request))
                    response = await self._engine.chat(replace(request, messages=history), show)
                else:
                    response = await self._request(cast(Engine, engine), request, show)
        except ModelError as error:
            if self._learn_from(error, request):
                error.fault = "flaky"
            raise
        finally:
            self._free_seats.append(engine)
        if not (response.finish_reason or wire.stated_finish(response)):
            raise ModelError("flaky", "The reply broke off.", billed=True)
        reply = wire.reply_from(response, self._source)
        if mark and reply.native:
            reply.native["bound_to"] = mark
        return replace(reply, usage=replace(reply.usage, cost=self._charged(response, reply.usage)))

    @asynccontextmanager
    async def _explained(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._model.request_timeout):
                yield
        except TimeoutError:
            limit = format_duration(self._model.request_timeout)
            raise ModelError("timeout", f"No whole reply within its request_timeout of {limit}.") from None
        except ModelError:
            raise
        except Exception as error:
            raise faults.explain(error, self._engine.base_url) from error

    def _learn_from(self, error: ModelError, request: Request) -> bool:
        """Whether the refusal shows how to make the next request acceptable."""
        if limit := faults.stated_output_limit(error, request.max_output_tokens):
            self._output_limit = limit
        elif error.fault == "refused" and re.search("reasoning_content.* (missing|passed back)", str(error)):
            self._wants_reasoning = True
        else:
            return False
        return True

    def _charged(self, response: messages.ModelResponse, usage: Usage) -> int | None:
        if self._model.provider == "openrouter" and response.usage.cost is not None:
            return to_nano(response.usage.cost)
        if not response.usage.has_values() and self.cost(Usage(1, 1)) != 0:
            return None
        return self._price(usage, response.usage.cache_write_1h_tokens)

    async def _request(self, engine: Engine, request: Request, show: Callable[[str], None]) -> messages.ModelResponse:
        history = wire.messages_from(request, self._source)
        if self._wants_reasoning:
            wire.add_reasoning(history, engine.system)
        limits = {"max_tokens": request.max_output_tokens, "timeout": self._model.request_timeout + 1}
        settings = cast(ModelSettings, self._settings | limits)
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=t.name, description=t.description, parameters_json_schema=t.parameters, strict=False
                )
                for t in request.tools
            ],
            instruction_parts=[messages.InstructionPart(request.system)] if request.system else None,
        )
        options: dict[str, Any] = {"model_settings": settings, "model_request_parameters": parameters}
        exchange.set(sent := Exchange())
        try:
            async with model_request_stream(engine, history, **options) as stream:
                async for event in stream:
                    match event:
                        case messages.PartStartEvent(part=messages.TextPart(content=text)):
                            show(text)
                        case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
                            show(text)
                return stream.get()
        except exceptions.ModelEmptyResponseError:
            if not sent.whole:
                raise
        if not sent.whole.text.lstrip().startswith("{"):
            raise ModelError("flaky", f"{engine.base_url} sent a page and no reply: {one_line(sent.whole.text, 200)}")
        response = await model_request(engine, history, **options)
        show(response.text or "")
        return response

    def cost(self, usage: Usage) -> int | None:
        """If any setting asks for a long-lived cache, all that is written may be."""
        return self._price(usage, usage.cache_write_tokens if _LONG_CACHE.search(str(self._settings)) else 0)

    def _price(self, usage: Usage, cached_for_an_hour: int) -> int | None:
        cached = {"cache_read_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        if price := self._model.price:
            tokens = (usage.input_tokens - sum(cached.values()), *cached.values(), usage.output_tokens)
            rates = (price.input, price.cache_read, price.cache_write, price.output)
            per_million = sum(n * to_nano(price.input if r is None else r) for n, r in zip(tokens, rates, strict=True))
            written = to_nano(price.input if price.cache_write is None else price.cache_write)
            per_million += cached_for_an_hour * max(2 * to_nano(price.input) - written, 0)  # as Anthropic prices it
            return -(-per_million // 10**6)
        if self._model.provider == "ollama":
            return 0 if _is_private(self._engine.base_url) and not self._model.name.endswith("cloud") else None
        if cached_for_an_hour:
            cached["cache_write_1h_tokens"] = cached_for_an_hour
        counted = genai_prices.Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, **cached)
        try:
            if self._model.provider == "openai-compatible":
                known = genai_prices.calc_price(counted, self._model.name, provider_api_url=self._model.base_url)
            else:
                known = genai_prices.calc_price(counted, self._model.name, provider_id=self._model.provider)
        except (LookupError, ValueError):
            return None
        return to_nano(known.total_price)


def _as_it_is_served(model: Model) -> Model:
    """These two are often set up as `openai-compatible`, which would lose the one's costs and the other's window."""
    address = urlsplit(model.base_url or "")
    if model.provider == "openai-compatible" and address.hostname == "openrouter.ai" and "/" in model.name:
        return model.model_copy(update={"provider": "openrouter"})
    if model.provider == "openai-compatible" and address.netloc.endswith(":11434"):
        return model.model_copy(update={"provider": "ollama"})
    return model


def _is_private(url: str | None) -> bool:
    host = (urlsplit(url or "").hostname or "").rstrip(".")
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_NAMES)
