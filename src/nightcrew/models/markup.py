"""What a model writes for its server to read, and a server with the wrong template passes on as the reply's text."""

import json
import re
from collections.abc import Collection
from dataclasses import replace

from nightcrew.models.request import Reply, ToolCall

_THOUGHT = re.compile(
    r"""(?sx)\A\s*(?:
        <(think|thinking|thought|seed:think|mm:think)>.*?(?:</\1>|\Z)
        | \[THINK\].*?(?:\[/THINK\]|\Z)
        | (?:(?!<think>|`).)*?</think>  # the template opened it
        | <\|(?:channel|start)\|>.*<\|channel\|>final<\|message\|>
        | <\|channel\|>final<\|message\|>
    )\s*"""
)
_END_TOKEN = re.compile(r"(?:<\|(?:im_end|eot_id|end|return|endoftext)\|>|<end_of_turn>)\s*\Z")
_CODE = re.compile(r"(?s)```.*?```|`[^`\n]*`")
_CALL_MARKUP = re.compile(
    r"<(?:\w+:)?(?:tool_call|function_calls)>\s*(?:[{\[<]|\w+\s*[<(\n]|\Z)|<function=\w|<invoke name=|\[TOOL_CALLS\]"
    r"|<\|(?:python_tag|tool_call|channel)\w*\|?>|<\uff5c(?:tool|DSML)"
)
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"


def cleaned(reply: Reply, tools: Collection[str]) -> Reply:
    """The reply without thought or end tokens, and with calls that were written as JSON made real."""
    text = _END_TOKEN.sub("", _THOUGHT.sub("", reply.text))
    if tools and not reply.calls and reply.finish != "length":
        prose, *blocks = text.split(_OPEN)
        written = [block.strip().removesuffix(_CLOSE) for block in blocks] or [text]
        calls = [call for index, each in enumerate(written) if (call := _call(index, each)) and call.name in tools]
        if len(calls) == len(written):
            return replace(reply, text=prose.rstrip() if blocks else "", calls=calls, native=None)
    return replace(reply, text=text)


def holds_a_call(text: str) -> bool:
    """Markup that is quoted as code does not count."""
    return bool(_CALL_MARKUP.search(_CODE.sub("", text)))


def _call(index: int, written: str) -> ToolCall | None:
    try:
        found = json.loads(written)
    except (ValueError, RecursionError):
        return None
    match found:
        case {"name": str(name), "arguments": dict(args)}:
            return ToolCall(f"written_{index}", name, args)
        case {"name": str(name), "parameters": dict(args), **rest} if "description" not in rest:  # as Llama writes it
            return ToolCall(f"written_{index}", name, args)
    return None
