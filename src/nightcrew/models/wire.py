"""Between our messages and pydantic-ai's. The journal holds ours, so its format does not follow a library's."""

from itertools import groupby
from typing import Any

from pydantic_ai import messages as ai

from nightcrew.models.request import Reply, Request, ToolCall, ToolOutput, UserText
from nightcrew.runs.entries import Usage

_PARTS: dict[str, Any] = {"text": ai.TextPart, "thinking": ai.ThinkingPart, "tool-call": ai.ToolCallPart}
_PART_FIELDS = ("content", "tool_name", "args", "tool_call_id", "id", "signature", "provider_name", "provider_details")
_ORIGIN_FIELDS = ("model_name", "provider_name", "canonical_system")
# How vLLM, DeepSeek and proxies end a reply that their engine gave up on, which pydantic-ai does not recognise.
_GIVEN_UP = ("error", "abort", "insufficient_system_resource")


def messages_from(request: Request) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    for _, group in groupby(request.messages, lambda message: isinstance(message, Reply)):
        parts: list[ai.ModelRequestPart] = []
        shown: list[ai.UserContent] = []  # after the results, as not every API takes an image inside one
        for message in group:
            for image in () if isinstance(message, Reply) else message.images:
                shown += [f"[image: {image.name}]", ai.BinaryContent(image.load(), media_type=image.media_type)]
            match message:
                case Reply():
                    history.append(_response_from(message))
                case UserText(text):
                    parts.append(ai.UserPromptPart(text))
                case ToolOutput(call, text):
                    parts.append(ai.ToolReturnPart(call.name, text, call.id))
        if shown:
            parts.append(ai.UserPromptPart(shown))
        if parts:
            history.append(ai.ModelRequest(parts))
    return history


def _response_from(reply: Reply) -> ai.ModelResponse:
    if reply.native:
        return ai.ModelResponse(
            [_PARTS[kind](**part) for kind, part in reply.native["parts"]], **reply.native["origin"]
        )
    calls = [ai.ToolCallPart(c.name, c.args if isinstance(c.args, dict) else {}, c.id) for c in reply.calls]
    return ai.ModelResponse([*([ai.TextPart(reply.text)] if reply.text.strip() else []), *calls])


def reply_from(response: ai.ModelResponse) -> Reply:
    used, ids = response.usage, set()
    for index, call in enumerate(response.tool_calls):
        if call.tool_call_id in ids:  # providers refuse every later request that holds an id twice
            call.tool_call_id += f"_{index}"
        ids.add(call.tool_call_id)
    parts = [(part.part_kind, _fields(part, _PART_FIELDS)) for part in response.parts if part.part_kind in _PARTS]
    signed = any(kind == "thinking" or "provider_details" in part for kind, part in parts)
    return Reply(
        text=response.text or "",
        calls=[ToolCall(call.tool_call_id, call.tool_name, _arguments(call)) for call in response.tool_calls],
        usage=Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens),
        finish="error" if stated_finish(response) in _GIVEN_UP else response.finish_reason,
        native={"parts": parts, "origin": _fields(response, _ORIGIN_FIELDS)} if signed else None,
    )


def stated_finish(response: ai.ModelResponse) -> str | None:
    """In the provider's own word, which pydantic-ai may not know."""
    return (response.provider_details or {}).get("finish_reason")


def _fields(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name, None)) is not None}


def _arguments(call: ai.ToolCallPart) -> dict[str, Any] | str:
    try:
        return call.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError):
        return str(call.args)
