"""OpenAI's chat completions, to and from our own requests and replies."""

import json
import os
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from nightcrew.errors import UsageError
from nightcrew.models.request import Message, Reply, Request, ToolCall, ToolOutput, ToolSchema, UserText
from nightcrew.runs.tools import as_text

REMEMBERED_REPLIES = 500
# Signed reasoning has no place in this format, and its provider wants it back. It is kept by its calls.
_signed: OrderedDict[str, dict[str, Any]] = OrderedDict()


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content or ""
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("Only text can be sent through this gateway. Leave images, audio and files out.")
    return "\n".join(part["text"] for part in content)


class _Function(BaseModel):
    name: str
    arguments: str = ""
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(BaseModel):
    """As it is offered, called or chosen."""

    id: str = ""
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_joined)] = ""
    tool_calls: list[_Tool] | None = None
    tool_call_id: str | None = None


class Chat(BaseModel):
    model: str
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _Tool | None = None
    response_format: dict[str, Any] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None

    def request(self) -> Request:
        system = [message.content for message in self.messages if message.role in ("system", "developer")]
        offered = [] if self.tool_choice == "none" else [tool.function for tool in self.tools or []]
        if isinstance(self.tool_choice, _Tool):
            offered = [function for function in offered if function.name == self.tool_choice.function.name]
        if offered and self.tool_choice not in (None, "auto"):
            system.append("Answer with a tool call.")
        if (form := self.response_format or {}).get("type", "text") != "text":
            system.append(f"Answer with JSON alone. {json.dumps(form['json_schema']) if 'json_schema' in form else ''}")
        blank = {"type": "object", "properties": {}}
        tools = [ToolSchema(each.name, each.description or "", each.parameters or blank) for each in offered]
        limit = self.max_completion_tokens or self.max_tokens or 10**9
        return Request("\n\n".join(system), self._conversation(), tools, limit)

    def _conversation(self) -> list[Message]:
        messages: list[Message] = []
        called: dict[str | None, ToolCall] = {}
        for message in self.messages:
            if message.role == "user":
                messages.append(UserText(message.content))
            elif message.role == "assistant" and (message.content.strip() or message.tool_calls):
                calls = [_call(each) for each in message.tool_calls or []]
                called |= {call.id: call for call in calls}
                messages.append(Reply(message.content, calls, native=_signed.get(repr(calls))))
            elif message.role == "tool":
                if message.tool_call_id not in called:
                    raise UsageError(f"The tool message '{message.tool_call_id}' answers no earlier call.")
                messages.append(ToolOutput(called[message.tool_call_id], message.content))
        return messages


def _call(tool: _Tool) -> ToolCall:
    with suppress(ValueError):
        if isinstance(args := json.loads(tool.function.arguments or "{}"), dict):
            return ToolCall(tool.id, tool.function.name, args)
    return ToolCall(tool.id, tool.function.name, tool.function.arguments)


class Answer:
    """One completion, whole or in chunks."""

    def __init__(self, chat: Chat) -> None:
        self._head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": chat.model}
        self._counts = bool((chat.stream_options or {}).get("include_usage"))

    def whole(self, reply: Reply) -> dict[str, Any]:
        calls = {"tool_calls": _calls(reply)} if reply.calls else {}
        message = {"role": "assistant", "content": reply.text or (None if calls else ""), **calls}
        choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}

    def chunk(self, finish: str | None = None, **delta: Any) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def last_chunks(self, reply: Reply) -> list[dict[str, Any]]:
        calls = [self.chunk(tool_calls=[call | {"index": index}]) for index, call in enumerate(_calls(reply))]
        counted = [self.chunk() | {"choices": [], "usage": _usage(reply)}] if self._counts else []
        return [*calls, self.chunk(_finish(reply)), *counted]


def _calls(reply: Reply) -> list[dict[str, Any]]:
    if reply.native and reply.calls:
        _signed[repr(list(reply.calls))] = reply.native
        if len(_signed) > REMEMBERED_REPLIES:
            _signed.popitem(last=False)
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.args)}}
        for call in reply.calls
    ]


def _finish(reply: Reply) -> str:
    if reply.finish in ("length", "content_filter"):
        return str(reply.finish)
    return "tool_calls" if reply.calls else "stop"


def _usage(reply: Reply) -> dict[str, Any]:
    used = reply.usage
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cache_read_tokens},
    }
