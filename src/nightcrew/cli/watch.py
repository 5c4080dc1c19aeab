"""Runs as a person sees them: live, as a log, and in a closing line."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nightcrew.agent.subagents.tree import walk
from nightcrew.cli.common import tell
from nightcrew.home import Home
from nightcrew.runs import journal, records
from nightcrew.runs.entries import (
    Entry,
    ModelReply,
    Note,
    RequestedCall,
    SubagentParked,
    SubagentStarted,
    ToolResult,
    Trim,
    TurnEnd,
    UserMessage,
)
from nightcrew.runs.follow import Follower, Words
from nightcrew.runs.records import Run
from nightcrew.runs.tools import as_text, first_argument
from nightcrew.text import counted, one_line, visible
from nightcrew.units import format_cost, format_usd


class Typewriter:
    """Shows replies as they are written, and then the rest of each when it is whole."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._shown = write, ""

    def words(self, words: Words) -> None:
        if not words.offset:
            self.end_line()
        self._write(words.text)
        self._shown += words.text

    def reply(self, text: str) -> None:
        if not text.startswith(self._shown):
            self.end_line()
        if rest := text[len(self._shown) :].rstrip():
            self.words(Words(rest, len(self._shown)))
        self.end_line()

    def end_line(self) -> None:
        if self._shown:
            self._write("\n")
        self._shown = ""


class Terminal:
    """Shows what a run does from now on. Replies stream to stdout if it is a terminal. All else goes to stderr."""

    def __init__(self, home: Home, run_id: str, *, stream: bool) -> None:
        self._stream = stream and sys.stdout.isatty()
        self._follower = Follower(home, run_id, journal.length(home, run_id), words=self._stream, subagents=True)
        self._subagents, self._typewriter = SubagentLines(home), Typewriter(self._write)
        self.last_streamed = ""

    def catch_up(self) -> None:
        for run_id, news in self._follower.read():
            if isinstance(news, SubagentParked):
                self._subagents.drop(news.run_id)
            if isinstance(news, Words):
                self._typewriter.words(news)
            elif run_id != self._follower.run_id:
                self._subagents.show(run_id, news)
            else:
                self._show(news)

    def _write(self, text: str) -> None:
        self._subagents.leave()
        print(visible(text), end="", flush=True)

    def _show(self, entry: Entry) -> None:
        if self._stream and isinstance(entry, ModelReply) and entry.text:
            self._typewriter.reply(entry.text)
            self.last_streamed = entry.text
        if (lines := progress_lines(entry)) or isinstance(entry, TurnEnd):
            self._typewriter.end_line()
            with self._subagents.hidden():
                for line in lines:
                    tell(line)


class SubagentLines:
    """On a terminal, a line for each subagent at work, redrawn in place. Elsewhere, each step is a line of its own."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._working: dict[str, str] = {}
        self._drawn = 0

    def show(self, run_id: str, entry: Entry) -> None:
        name, steps = f"  [{run_id[:8]}]", progress_lines(entry)
        with self.hidden():
            if isinstance(entry, TurnEnd):
                self._working.pop(run_id, None)
                tell(f"{name} {one_line(log_lines(entry)[0], 200)}")
            elif self._live and (steps or run_id not in self._working):
                step, prompt = steps[-1].strip() if steps else "working…", records.get(self._home, run_id).spec.prompt
                self._working[run_id] = f"{name} {one_line(prompt, 30)}  {one_line(step, 200)}"
                if isinstance(entry, Note) and not isinstance(entry, SubagentStarted):  # a warning must stay in view
                    tell(f"{name} {step}")
            else:
                for step in steps:
                    tell(f"{name} {step}")

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Print inside this block while subagents work, or the next redraw erases the output."""
        if self._drawn:
            sys.stderr.write(f"\x1b[{self._drawn}F\x1b[J")
        self._drawn = 0
        try:
            yield
        finally:
            if self._working:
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


def progress_lines(entry: Entry) -> list[str]:
    match entry:
        case ModelReply():
            return [f"→ {call_in_words(call)}" for call in entry.calls]
        case ToolResult():
            return [f"  {'✗' if entry.error else '✓'} {one_line(entry.text)}"]
        case Note():
            return [f"· {entry.text}"]
        case Trim():
            return ["· Earlier steps were trimmed to fit the model's window."]
    return []


def call_in_words(call: RequestedCall) -> str:
    return f"{call.name}({one_line(first_argument(call.args))})"


def log_lines(entry: Entry) -> list[str]:
    """The whole of an entry."""
    match entry:
        case UserMessage():
            return [f"user: {entry.text}"]
        case ModelReply():
            said = [f"model: {entry.text}"] if entry.text.strip() else []
            return [*said, *(f"→ {call.name} {as_text(call.args)}" for call in entry.calls)]
        case ToolResult():
            return [f"{'✗' if entry.error else '✓'} {entry.name}: {entry.text}"]
        case TurnEnd():
            return [": ".join(filter(None, [status_in_words(entry.status, entry.reason), entry.error]))]
    return progress_lines(entry)


def status_in_words(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def usage_in_words(run: Run, described: dict[str, Any]) -> str:
    calls = counted(run.tool_calls, "tool call") + (f" ({run.tool_errors} failed)" if run.tool_errors else "")
    own = f"{run.elapsed:.1f}s, {calls}, {run.input_tokens + run.output_tokens:,} tokens, {format_cost(run.cost)}"
    if count := len(list(walk(described["subagents"]))):
        return f"{own}; {format_usd(described['total_cost_usd'])} with {counted(count, 'subagent')}"
    return own


def tree_in_words(described: dict[str, Any]) -> str:
    return "\n".join(
        f"{lead} {child['id'][:8]}  {status_in_words(child['status'], child['reason'])}  "
        f"{format_usd(child['cost_usd'])}  {child['backend']}  {one_line(child['prompt'], 50)}"
        for lead, child in walk(described["subagents"])
    )


def delivery_in_words(delivery: dict[str, Any]) -> str:
    return f"{delivery['target']}: {delivery['status']}" + (f". {delivery['error']}" if delivery["error"] else "")
