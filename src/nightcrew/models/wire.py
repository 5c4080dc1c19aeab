"""Between our messages and pydantic-ai's. The journal holds ours, so its format does not follow a library's."""

import json
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import count, groupby
from typing import Any

from pydantic_ai import messages as ai

from nightcrew.models.request import Message, Reply, Request, ToolCall, ToolOutput, UserText
from nightcrew.runs.entries import Usage

_PARTS: dict[str, Any] = {"text": ai.TextPart, "thinking": ai.ThinkingPart, "tool-call": ai.ToolCallPart}
_PART_FIELDS = ("content", "tool_name", "args", "tool_call_id", "id", "signature", "provider_name", "provider_details")
_ORIGIN_FIELDS = ("model_name", "provider_name", "canonical_system")
# How vLLM, DeepSeek and proxies end a reply that their engine gave up on, which pydantic-ai does not recognise.
_GIVEN_UP = ("error", "abort", "insufficient_system_resource")
# Claude refuses signed thinking once what came before it has changed. This mark makes pydantic-ai ask it to drop such
# thinking instead, which it would otherwise do only after a refusal.
_MAY_BE_STALE = {"input_transformations": [{"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}]}


def messages_from(request: Request, source: str) -> list[ai.ModelMessage]:
    """`source` names the model that is asked, as in `reply_from`."""
    history: list[ai.ModelMessage] = []
    for _, group in groupby(made_for(source, request), lambda message: isinstance(message, Reply)):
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


def made_for(source: str, request: Request) -> Iterator[Message]:
    """A model gets its own reasoning back, with the ids that belong to it. All other ids are ours."""
    taken: set[str] = set()
    ids: dict[str, str] = {}
    for message in request.messages:
        match message:
            case Reply(calls=calls, native=native):
                native = native if native and native.get("source", source) == source else None
                ids = {call.id: _new_id(call.id, taken, keep=bool(native)) for call in calls}
                yield replace(message, calls=[replace(call, id=ids[call.id]) for call in calls], native=native)
            case ToolOutput(call):
                yield replace(message, call=replace(call, id=ids.get(call.id, call.id)))
            case _:
                yield message


def without_stale_thinking(request: Request) -> tuple[Request, str]:
    """For Claude behind a gateway, which cannot be asked to drop it. Also the mark that the next reply is bound to."""
    so_far, messages = sha256(repr((request.system, list(request.tools))).encode()), []
    for message in request.messages:
        if isinstance(message, Reply):
            if message.native and message.native.get("bound_to") != so_far.hexdigest():
                message = replace(message, native=None)
            details: object = [(call.id, call.name, call.args) for call in message.calls], bool(message.native)
        else:
            details = [image.sha256 for image in message.images]
        so_far.update(json.dumps([message.text, details], sort_keys=True).encode())
        messages.append(message)
    return replace(request, messages=messages), so_far.hexdigest()


def _new_id(given: str, taken: set[str], *, keep: bool) -> str:
    """Nine letters and digits, which every provider takes. The same conversation gets the same ids, for the cache."""
    made = (sha256(f"{n} {given}".encode()).hexdigest()[:9] for n in count())
    chosen = given if keep and given not in taken else next(each for each in made if each not in taken)
    taken.add(chosen)
    return chosen


def _response_from(reply: Reply) -> ai.ModelResponse:
    if reply.native:
        parts = [_PARTS[kind](**part) for kind, part in reply.native["parts"]]
        response = ai.ModelResponse(parts, provider_details=_MAY_BE_STALE, **reply.native["origin"])
        for part, call in zip(response.tool_calls, reply.calls, strict=False):
            part.tool_call_id, part.args = call.id, part.args if isinstance(call.args, dict) else {}
        return response
    calls = [ai.ToolCallPart(c.name, c.args if isinstance(c.args, dict) else {}, c.id) for c in reply.calls]
    return ai.ModelResponse([*([ai.TextPart(reply.text)] if reply.text.strip() else []), *calls])


def add_reasoning(history: list[ai.ModelMessage], provider: str) -> None:
    """DeepSeek and Kimi refuse a call that comes with no `reasoning_content`, as another model's does."""
    for response in (each for each in history if isinstance(each, ai.ModelResponse)):
        if response.tool_calls and not response.thinking:
            response.parts = [ai.ThinkingPart(" ", id="reasoning_content", provider_name=provider), *response.parts]


def reply_from(response: ai.ModelResponse, source: str) -> Reply:
    used, ids = response.usage, set()
    for index, call in enumerate(response.tool_calls):
        if call.tool_call_id in ids:  # providers refuse every later request that holds an id twice
            call.tool_call_id += f"_{index}"
        ids.add(call.tool_call_id)
    parts = [(part.part_kind, _fields(part, _PART_FIELDS)) for part in response.parts if part.part_kind in _PARTS]
    signed = any(kind == "thinking" or "provider_details" in part for kind, part in parts)
    said = response.provider_details or {}
    refusal = said.get("refusal") or said.get("block_reason_message") or said.get("block_reason")
    answer = [p for p in response.parts if (getattr(p, "provider_details", None) or {}).get("phase") != "commentary"]
    return Reply(
        text=(response if response.tool_calls else ai.ModelResponse(answer)).text or "",
        calls=[ToolCall(call.tool_call_id, call.tool_name, _arguments(call)) for call in response.tool_calls],
        usage=Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens),
        finish="error" if stated_finish(response) in _GIVEN_UP else response.finish_reason,
        native={"parts": parts, "origin": _fields(response, _ORIGIN_FIELDS), "source": source} if signed else None,
        refusal=refusal or (stated_finish(response) if response.finish_reason in ("content_filter", "error") else None),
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
