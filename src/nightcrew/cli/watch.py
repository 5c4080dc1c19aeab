"""Runs as a person sees them: live, as a log, and in a closing line."""

import sys
from typing import Any

from nightcrew.cli.common import tell
from nightcrew.runs.journal import Event
from nightcrew.runs.records import Run
from nightcrew.runs.session import Observer
from nightcrew.runs.tools import as_text
from nightcrew.text import one_line, visible
from nightcrew.units import format_cost


class Terminal(Observer):
    """Replies stream to stdout if it is a terminal. All else goes to stderr."""

    def __init__(self, *, stream: bool) -> None:
        self._stream = stream and sys.stdout.isatty()
        self._line_open = False
        self.last_streamed = ""

    def streams(self, run: Run) -> bool:
        return self._stream and run.root == run.id

    def text(self, run: Run, delta: str) -> None:
        if delta:
            self.last_streamed = (self.last_streamed if self._line_open else "") + delta
            self._line_open = True
            print(visible(delta), end="", flush=True)

    def event(self, run: Run, event: Event) -> None:
        if run.root != run.id:
            return
        if self._line_open:
            self._line_open = False
            print(flush=True)
        for line in progress_lines(event):
            tell(line)


def progress_lines(event: Event) -> list[str]:
    data = event.data
    match event.kind:
        case "model":
            return [f"→ {call_in_words(call)}" for call in data["calls"]]
        case "result":
            return [f"  {'✗' if data.get('error') else '✓'} {one_line(data['text'])}"]
        case "note":
            return [f"· {data['text']}"]
        case "trim":
            return ["· Earlier steps were trimmed to fit the model's window."]
    return []


def call_in_words(call: dict[str, Any]) -> str:
    main = next(iter(call["args"].values()), "") if isinstance(call["args"], dict) else call["args"]
    return f"{call['name']}({one_line(as_text(main))})"


def log_lines(event: Event) -> list[str]:
    """The whole of an event."""
    data = event.data
    match event.kind:
        case "user":
            return [f"user: {data['text']}"]
        case "model":
            said = [f"model: {data['text']}"] if data["text"].strip() else []
            return [*said, *(f"→ {call['name']} {as_text(call['args'])}" for call in data["calls"])]
        case "result":
            return [f"{'✗' if data.get('error') else '✓'} {data['name']}: {data['text']}"]
        case "end":
            return [": ".join(filter(None, [status_in_words(data["status"], data["reason"]), data["error"]]))]
    return progress_lines(event)


def status_in_words(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def usage_in_words(run: Run) -> str:
    calls = f"{run.tool_calls} tool call{'s' * (run.tool_calls != 1)}" + (
        f" ({run.tool_errors} failed)" if run.tool_errors else ""
    )
    return f"{run.elapsed:.1f}s, {calls}, {run.input_tokens + run.output_tokens:,} tokens, {format_cost(run.cost)}"


def delivery_in_words(delivery: dict[str, Any]) -> str:
    return f"{delivery['target']}: {delivery['status']}" + (f". {delivery['error']}" if delivery["error"] else "")
