"""Runs as a person sees them: live, as a log, and in a closing line."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nightcrew.cli.common import tell
from nightcrew.runs.journal import Event
from nightcrew.runs.records import Run
from nightcrew.runs.session import Observer
from nightcrew.runs.tools import as_text
from nightcrew.subagents.tree import walk
from nightcrew.text import one_line, visible
from nightcrew.units import format_cost, to_nano


class Terminal(Observer):
    """Replies stream to stdout if it is a terminal. All else goes to stderr."""

    def __init__(self, *, stream: bool) -> None:
        self._stream = stream and sys.stdout.isatty()
        self._line_open = False
        self.last_streamed = ""
        self.subagents = SubagentLines()

    def streams(self, run: Run) -> bool:
        return self._stream and run.root == run.id

    def text(self, run: Run, delta: str) -> None:
        if delta:
            self.subagents.leave()
            self.last_streamed = (self.last_streamed if self._line_open else "") + delta
            self._line_open = True
            print(visible(delta), end="", flush=True)

    def event(self, run: Run, event: Event) -> None:
        if self._line_open:
            self._line_open = False
            print(flush=True)
        if parked := event.data.get("parked"):
            self.subagents.drop(parked)
        if run.root != run.id:
            return self.subagents.event(run, event)
        if lines := progress_lines(event):
            with self.subagents.hidden():
                for line in lines:
                    tell(line)


class SubagentLines:
    """On a terminal, a line for each subagent at work, redrawn in place. Elsewhere, each step is a line of its own."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._working: dict[str, str] = {}
        self._drawn = 0
        self._hiders = 0

    def event(self, run: Run, event: Event) -> None:
        name, steps = f"  [{run.id[:8]}]", progress_lines(event)
        with self.hidden():
            if event.kind == "end":
                self._working.pop(run.id, None)
                tell(f"{name} {one_line(log_lines(event)[0], 200)}")
            elif self._live and (steps or run.id not in self._working):
                step = steps[-1].strip() if steps else "working…"
                self._working[run.id] = f"{name} {one_line(run.spec.prompt, 30)}  {one_line(step, 200)}"
                if event.kind == "note" and "subagent" not in event.data:  # a warning must stay on the screen
                    tell(f"{name} {step}")
            else:
                for step in steps:
                    tell(f"{name} {step}")

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Whatever prints or asks while subagents work does so in here, or the next redraw would erase it."""
        if self._drawn:
            sys.stderr.write(f"\x1b[{self._drawn}F\x1b[J")
        self._drawn = 0
        self._hiders += 1
        try:
            yield
        finally:
            self._hiders -= 1
            if self._working and not self._hiders:
                self._draw()

    def drop(self, run_id: str) -> None:
        """So that no line is left to redraw once the whole tree has parked, when a question may be asked."""
        self._working.pop(run_id, None)

    def leave(self) -> None:
        """Let the lines stand as they are."""
        self._drawn = 0
        self._working.clear()

    def _draw(self) -> None:
        lines, room = list(self._working.values()), max(shutil.get_terminal_size().lines - 2, 2)
        if len(lines) > room:
            lines[room - 1 :] = [f"  and {len(lines) - room + 1} more"]
        # With wrapping off, each takes one row however wide it is.
        sys.stderr.write("\x1b[?7l" + "".join(f"{line}\n" for line in lines) + "\x1b[?7h")
        sys.stderr.flush()
        self._drawn = len(lines)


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


def usage_in_words(run: Run, described: dict[str, Any] | None = None) -> str:
    """Given the run's JSON, this adds what its subagents spent."""
    calls = f"{run.tool_calls} tool call{'s' * (run.tool_calls != 1)}" + (
        f" ({run.tool_errors} failed)" if run.tool_errors else ""
    )
    own = f"{run.elapsed:.1f}s, {calls}, {run.input_tokens + run.output_tokens:,} tokens, {format_cost(run.cost)}"
    if described and (count := len(list(walk(described["subagents"])))):
        return f"{own}; {usd_in_words(described['total_cost_usd'])} with {count} subagent{'s' * (count != 1)}"
    return own


def usd_in_words(usd: float | None) -> str:
    return format_cost(None if usd is None else to_nano(usd))


def tree_in_words(described: dict[str, Any]) -> str:
    return "\n".join(
        f"{lead} {child['id'][:8]}  {status_in_words(child['status'], child['reason'])}  "
        f"{usd_in_words(child['cost_usd'])}  {child['backend']}  {one_line(child['prompt'], 50)}"
        for lead, child in walk(described["subagents"])
    )


def delivery_in_words(delivery: dict[str, Any]) -> str:
    return f"{delivery['target']}: {delivery['status']}" + (f". {delivery['error']}" if delivery["error"] else "")
