"""Models behind an API, through pydantic-ai."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from typing import Any, cast
from urllib.parse import urlsplit

import genai_prices
from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model as Engine
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from nightcrew.config.settings import Model
from nightcrew.models import wire
from nightcrew.models.request import Fault, ModelError, OnText, Reply, Request
from nightcrew.runs.entries import Usage
from nightcrew.text import one_line
from nightcrew.units import format_duration, to_nano

ASSUMED_WINDOW = 128_000
SEATS = 100  # requests at once on one connection pool, which scans all its connections for each
_FAULTS: tuple[tuple[type[Exception], Fault], ...] = (
    (exceptions.ModelContextWindowExceededError, "too_long"),
    (exceptions.ModelRateLimitError, "rate_limit"),
    (exceptions.ModelQuotaExceededError, "setup"),
    (exceptions.ModelAuthenticationError, "setup"),
    (exceptions.ModelNotFoundError, "setup"),
    (exceptions.ModelConnectionError, "unreachable"),
    (exceptions.ModelUnavailableError, "unreachable"),
    (exceptions.ModelRequestRejectedError, "refused"),
    (exceptions.UserError, "refused"),
    (Exception, "flaky"),
)
# How llama.cpp, LM Studio and Ollama put it, which pydantic-ai does not recognise.
_TOO_LONG = re.compile(r"(?i)context[ _](size|length|window)|prompt is too long")
# OpenRouter's 403 for one prompt, which says nothing about the key.
_MODERATED = re.compile(r"(?i)input was flagged")
# A gateway, or a captive portal, did not pass the call on. After a 504 the provider may have it, and bill it.
_CUT_OFF_FROM_PROVIDER = (502, 511, 521, 522, 523)

_LONG_CACHE = re.compile(r"'12?h'")
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".ts.net")
_WHOLE_STREAMS: Any = {"openai_chat_streaming_requires_finish_reason": True}  # else one that breaks off looks whole


class HostedClient:
    def __init__(self, model: Model, key: str | None, variables: Mapping[str, str]) -> None:
        self._model = model
        self._new_engine = partial(_engine, model, key or "none", variables)
        self._engine = self._new_engine()
        self._free_seats = [self._engine] * SEATS
        self._settings = {"cache": True, **model.settings, "max_retries": 0}  # retries are ours, and counted
        if model.provider in ("ollama", "openai-compatible"):
            self._settings["cache"] = model.settings.get("cache", False)  # they cache a stable prefix unasked
        self.context_window = model.context_window or self._engine.context_window or ASSUMED_WINDOW

    async def ask(self, request: Request, on_text: OnText = None) -> Reply:
        self._free_seats = self._free_seats or [self._new_engine()] * SEATS
        engine = self._free_seats.pop()
        try:
            async with asyncio.timeout(self._model.request_timeout):
                response = await self._request(engine, request, on_text or (lambda _: None))
        except TimeoutError:
            limit = format_duration(self._model.request_timeout)
            raise ModelError("timeout", f"No whole reply within its request_timeout of {limit}.") from None
        except Exception as error:
            raise self._explain(error) from error
        finally:
            self._free_seats.append(engine)
        if not (response.finish_reason or wire.stated_finish(response)):
            raise ModelError("flaky", "The reply broke off.", billed=True)
        reply = wire.reply_from(response)
        return replace(reply, usage=replace(reply.usage, cost=self._charged(response, reply.usage)))

    def _charged(self, response: messages.ModelResponse, usage: Usage) -> int | None:
        if self._model.provider == "openrouter" and response.usage.cost is not None:
            return to_nano(response.usage.cost)
        if not response.usage.has_values() and self.cost(Usage(1, 1)) != 0:
            return None
        return self._price(usage, response.usage.cache_write_1h_tokens)

    async def _request(self, engine: Engine, request: Request, show: Callable[[str], None]) -> messages.ModelResponse:
        history = wire.messages_from(request)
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
        async with model_request_stream(engine, history, **options) as stream:
            async for event in stream:
                match event:
                    case messages.PartStartEvent(part=messages.TextPart(content=text)):
                        show(text)
                    case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
                        show(text)
            return stream.get()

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

    def _explain(self, error: Exception) -> ModelError:
        fault = next(fault for kind, fault in _FAULTS if isinstance(error, kind))
        said, billed = str(error), False
        if isinstance(error, exceptions.ModelHTTPError):
            said = f"HTTP {error.status_code}: {_complaint(error.body)}"
            if error.status_code == 403 and _MODERATED.search(said):
                fault = "refused"
            elif error.status_code == 408:
                fault = "flaky"
            elif error.status_code in _CUT_OFF_FROM_PROVIDER:
                fault = "unreachable"
            elif error.status_code in (401, 402, 403, 404):
                fault = "setup"
                nearest = error.suggested_model_id
                hint = f"Did you mean {nearest}?" if nearest else "Check its name, key and address."
                said = f"{said.rstrip('.')}. {hint}"
        elif isinstance(error, exceptions.ModelConnectionError):
            if said == "Connection error.":  # all that OpenAI's SDK says, even of a bad certificate
                said = str(getattr(error.__cause__, "__cause__", None) or "") or said
            said = f"The connection to {self._engine.base_url} failed: {said}"
            if isinstance(error, exceptions.ModelTimeoutError) and error.phase not in ("pool", "connect"):
                fault = "timeout"
            elif error.phase == "read":  # it may be paid for, so it is not tried for an hour
                fault, billed = "flaky", True
        elif isinstance(error, exceptions.ModelInvalidResponseError) and isinstance(error.body, dict):
            said = _complaint(error.body) if error.body.get("error") else said  # an error under a 200
            billed = bool(error.body.get("choices"))
        if fault in ("refused", "flaky") and _TOO_LONG.search(said):
            fault = "too_long"
        return ModelError(fault, one_line(said, 500), getattr(error, "retry_after", None), billed=billed)


def _is_private(url: str | None) -> bool:
    host = (urlsplit(url or "").hostname or "").rstrip(".")
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_NAMES)


def _complaint(body: object) -> str:
    inner = body.get("error", body) if isinstance(body, dict) else body
    return str(inner.get("message", inner) if isinstance(inner, dict) else inner)


def _engine(model: Model, key: str, variables: Mapping[str, str]) -> Engine:
    """Each provider's SDK takes up to a second to import, so only the one in use is."""
    url = model.base_url or variables.get(f"{model.provider.upper()}_BASE_URL")
    match model.provider:
        case "anthropic":
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            return AnthropicModel(model.name, provider=AnthropicProvider(api_key=key, base_url=url))
        case "google":
            from pydantic_ai.models.google import GoogleModel
            from pydantic_ai.providers.google import GoogleProvider

            return GoogleModel(model.name, provider=GoogleProvider(api_key=key, base_url=url))
        case "openrouter":
            from pydantic_ai.models.openrouter import OpenRouterModel
            from pydantic_ai.providers.openrouter import OpenRouterProvider

            router = OpenRouterProvider(api_key=key, base_url=url)
            return OpenRouterModel(model.name, provider=router, profile=_WHOLE_STREAMS)
        case "ollama":
            from pydantic_ai.models.ollama import OllamaModel
            from pydantic_ai.providers.ollama import OllamaProvider

            ollama = OllamaProvider(url or "http://localhost:11434/v1", key)
            return OllamaModel(model.name, provider=ollama, profile=_WHOLE_STREAMS)
        case "openai":
            from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
            from pydantic_ai.providers.openai import OpenAIProvider

            # Proxies that stand in for OpenAI speak chat completions far more often than its newer API.
            openai = OpenAIProvider(url, key)
            if url and "//api.openai.com" not in url:
                chat = OpenAIChatModel(model.name, provider=openai, profile=_WHOLE_STREAMS)
                if not chat.profile.get("openai_chat_function_tools_require_reasoning_off"):
                    return chat
            return OpenAIResponsesModel(model.name, provider=openai)
        case _:
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

            provider = OpenAICompatibleProvider("openai-compatible", base_url=str(url), api_key=key)
            # Many servers ignore the newer name of the output limit, and OpenAI's own models refuse the older.
            limit = {"openai_chat_supports_max_completion_tokens": bool(re.match(r"gpt-|o\d", model.name))}
            return OpenAIChatModel(model.name, provider=provider, profile=_WHOLE_STREAMS | limit)
