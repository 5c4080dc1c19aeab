"""Each provider's model object. An SDK takes up to a second to import, so only the one in use is."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from pydantic_ai.models import Model as Engine
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from nightcrew.config.settings import Model
from nightcrew.models.connections import Connections
from nightcrew.models.ollama import Ollama

_WHOLE_STREAMS: Any = {"openai_chat_streaming_requires_finish_reason": True}  # else one that breaks off looks whole


def engine_for(model: Model, key: str, variables: Mapping[str, str]) -> Engine | Ollama:
    """None of them tries a request again: retries are ours, and counted."""
    url = model.base_url or variables.get(f"{model.provider.upper()}_BASE_URL")
    match model.provider:
        case "anthropic":
            from pydantic_ai.models.anthropic import AnthropicModel
            from pydantic_ai.providers.anthropic import AnthropicProvider

            anthropic = AnthropicProvider(api_key=key, base_url=url, http_client=Connections())
            return _tuned(AnthropicModel(model.name, provider=anthropic))
        case "google":
            from pydantic_ai.models.google import GoogleModel
            from pydantic_ai.providers.google import GoogleProvider

            google = GoogleProvider(api_key=key, base_url=url, http_client=Connections())
            return GoogleModel(model.name, provider=google, settings={"max_retries": 0})
        case "openrouter":
            from pydantic_ai.models.openrouter import OpenRouterModel
            from pydantic_ai.providers.openrouter import OpenRouterProvider

            router = OpenRouterProvider(api_key=key, base_url=url, http_client=Connections())
            return _quick_chat(OpenRouterModel(model.name, provider=router, profile=_WHOLE_STREAMS))
        case "ollama":
            return Ollama(model, url, key)
        case "openai":
            from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
            from pydantic_ai.providers.openai import OpenAIProvider

            # Proxies that stand in for OpenAI speak chat completions far more often than its newer API.
            openai = OpenAIProvider(url, key, http_client=Connections())
            if url and "//api.openai.com" not in url:
                chat = OpenAIChatModel(model.name, provider=openai, profile=_WHOLE_STREAMS)
                if not chat.profile.get("openai_chat_function_tools_require_reasoning_off"):
                    return _quick_chat(chat)
            return _tuned(OpenAIResponsesModel(model.name, provider=openai))
        case _:
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

            provider = OpenAICompatibleProvider(
                "openai-compatible", base_url=str(url), api_key=key, http_client=Connections()
            )
            # Many servers ignore the newer name of the output limit, and OpenAI's own models refuse the older.
            limit = {"openai_chat_supports_max_completion_tokens": bool(re.match(r"gpt-|o\d", model.name))}
            return _quick_chat(OpenAIChatModel(model.name, provider=provider, profile=_WHOLE_STREAMS | limit))


def _tuned(engine: Any) -> Engine:
    """Without what pydantic-ai would do for each request: copy the client to set its retries, and rewrite the tools."""
    engine.client.max_retries = 0
    rewrite = engine.customize_request_parameters
    given = rewritten = list[ToolDefinition]()

    def rewrite_if_new(parameters: ModelRequestParameters) -> ModelRequestParameters:
        nonlocal given, rewritten
        if parameters.function_tools != given:
            given, rewritten = parameters.function_tools, rewrite(parameters).function_tools
        return replace(parameters, function_tools=rewritten)

    engine.customize_request_parameters = rewrite_if_new
    return cast(Engine, engine)


def _quick_chat(engine: Any) -> Engine:
    """OpenAI's SDK walks every message and tool to change nothing, for a third of a long run's time.

    It does not walk `extra_body`, so they go there.
    """
    completions = engine.client.chat.completions
    create = completions.create

    def create_unwalked(*, extra_body: dict[str, Any] | None, **fields: Any) -> Any:
        large = {name: fields.pop(name) for name in ("messages", "tools") if fields[name]}
        return create(**fields, messages=[], extra_body=large | (extra_body or {}))

    completions.create = create_unwalked
    return _tuned(engine)
