"""A scripted model behind OpenAI's chat-completions API. It refuses what the real service refuses."""

import itertools
import json
import threading
from dataclasses import dataclass, field, replace

from tests.support.http import Response, Server

KEY = "sk-test-0123456789abcdef"


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    delay: float = 0
    usage: dict | None = None
    thought: str = ""
    halt: tuple | None = None  # stream this many characters, and the rest once the event is set


def call(tool, /, **args):
    """A reply that makes one call. Put several in a list for one reply with them all."""
    return Say(calls=[(tool, json.dumps(args))])


def error(status, message="Something went wrong.", code=None, **headers):
    body = {"error": {"message": message, "type": "invalid_request_error", "code": code}}
    return Response(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


def streamed(*events):
    body = "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)
    return Response(body=body, headers={"Content-Type": "text/event-stream"})


class Asked(dict):
    """A request's body."""

    size = 0

    def of(self, *roles):
        return [text_of(message) for message in self["messages"] if message["role"] in roles]

    @property
    def system(self):
        return "\n".join(self.of("system", "developer"))

    @property
    def prompt(self):
        return self.of("user")[0]

    @property
    def results(self):
        return self.of("tool")

    @property
    def turn(self):
        return len(self.of("assistant"))

    @property
    def output_limit(self):
        return self.get("max_completion_tokens") or self.get("max_tokens")

    @property
    def tools(self):
        return [tool["function"]["name"] for tool in self.get("tools", [])]


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def fault_in_tools(schemas):
    def lacks_items(node):
        if isinstance(node, dict):
            return (node.get("type") == "array" and "items" not in node) or lacks_items(list(node.values()))
        return isinstance(node, list) and any(map(lacks_items, node))

    if len(schemas) > 128:
        return "Invalid 'tools': array too long. Expected an array with maximum length 128."
    if any(
        each.get("type") != "object" or each.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"} for each in schemas
    ):
        return "Invalid schema: it must have type 'object' and not have 'oneOf'/'anyOf'/'allOf' at the top level."
    return "Invalid schema: array schema missing items." if lacks_items(schemas) else None


class ScriptedModel(Server):
    """A step is a text, a Say, a list of calls, an HTTP Response, or a function from the request to one of these."""

    path, key = "/chat/completions", ("authorization", f"Bearer {KEY}")

    def __init__(self):
        super().__init__()
        self.requests = []
        self.window = None  # in tokens of four bytes
        self.output_limit = None
        self.streams = True  # if not, it ignores `stream`
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self.says("Done.")

    def says(self, *steps):
        """One step for each request, in the order in which they come. The last repeats."""
        remaining = itertools.chain(steps, itertools.repeat(steps[-1]))
        self._next = lambda asked: next(remaining)

    def follows(self, *steps):
        """The step for how far each conversation has got, so many runs, and repeated requests, can share a script."""
        self._next = lambda asked: steps[min(asked.turn, len(steps) - 1)]

    @property
    def last(self):
        return self.requests[-1]

    def handle(self, request):
        if request.method != "POST" or self.path not in request.path:
            return error(404, "Unknown URL.")
        if request.headers.get(self.key[0]) != self.key[1]:
            return error(401, "Incorrect API key provided.", "invalid_api_key")
        asked = Asked(self._as_chat(request.json))
        asked.size, asked.request = len(request.raw), request
        with self._lock:
            self.requests.append(asked)
            step = self._refusal(asked) or self._next(asked)
        step = step(asked) if callable(step) else step
        if isinstance(step, Response):
            return step
        if isinstance(step, list):
            step = Say(calls=[one for each in step for one in each.calls])
        step = Say(step) if isinstance(step, str) else step
        self.stopped.wait(step.delay)
        return self._reply(asked, step)

    def _as_chat(self, body):
        return body

    def _refusal(self, asked):
        unanswered = set()
        for message in asked["messages"]:
            if message["role"] == "tool":
                if message["tool_call_id"] not in unanswered:
                    return error(400, "A message with role 'tool' must answer a preceding 'tool_calls'.")
                unanswered.remove(message["tool_call_id"])
            elif unanswered:
                break
            else:
                unanswered = {each["id"] for each in message.get("tool_calls") or []}
        if unanswered:
            return error(400, "An assistant message with 'tool_calls' must be followed by a tool message for each.")
        ids = [each["id"] for message in asked["messages"] for each in message.get("tool_calls") or []]
        if len(set(ids)) < len(ids) or any(len(each) > 40 for each in ids):
            return error(400, "Each 'tool_call_id' must be unique, and at most 40 characters long.")
        if fault := fault_in_tools([tool["function"]["parameters"] for tool in asked.get("tools", [])]):
            return error(400, fault, "invalid_function_parameters")
        if self.output_limit and asked.output_limit > self.output_limit:
            most = f"This model supports at most {self.output_limit} completion tokens."
            return error(400, f"max_tokens is too large: {asked.output_limit}. {most}")
        if self.window and asked.size / 4 > self.window:
            return error(
                400, f"This model's maximum context length is {self.window} tokens.", "context_length_exceeded"
            )
        return None

    def _reply(self, asked, step):
        calls = [
            {
                "index": index,
                "id": f"call_{next(self._ids)}",
                "type": "function",
                "function": {"name": name, "arguments": args},
            }
            for index, (name, args) in enumerate(step.calls)
        ]
        finish = step.finish or ("tool_calls" if calls else "stop")
        usage = {"prompt_tokens": asked.size // 4, "completion_tokens": 20} | (step.usage or {})
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
        head = {"id": "chatcmpl-1", "created": 1700000000, "model": asked["model"], "provider": "Scripted"}
        if not (asked.get("stream") and self.streams):
            message = {"role": "assistant", "content": step.text or None, **({"tool_calls": calls} if calls else {})}
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            return Response(body=head | {"object": "chat.completion", "choices": choices, "usage": usage})
        size = max(8, len(step.text) // 500)
        pieces = [step.text[at : at + size] for at in range(0, len(step.text), size)]
        deltas = [{"role": "assistant"}, *([{"reasoning_content": step.thought}] if step.thought else [])]
        deltas += [{"content": piece} for piece in pieces]
        deltas += [{"tool_calls": [each]} for each in calls]
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
        lines = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks] + ["[DONE]"]
        halt = step.halt and (len(streamed(*lines[: 1 + step.halt[0] // size]).body), step.halt[1])
        return replace(streamed(*lines), halt=halt)
