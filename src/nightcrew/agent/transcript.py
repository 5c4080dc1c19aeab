"""The conversation that a journal describes."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from nightcrew.home import Home
from nightcrew.models.request import Image, Message, Reply, ToolCall, ToolOutput, UserText
from nightcrew.runs import blobs
from nightcrew.runs.blobs import Blob, Part
from nightcrew.runs.entries import (
    Entry,
    FilesRead,
    Forked,
    Intent,
    ModelReply,
    OutputKept,
    SystemPrompt,
    ToolResult,
    Trim,
    TurnEnd,
    UserMessage,
)
from nightcrew.runs.journal import Journal
from nightcrew.runs.outputs import excerpt, mark
from nightcrew.runs.tools import as_text
from nightcrew.text import clip

BYTES_PER_TOKEN = 3.2  # on the safe side for prose and code; a provider that disagrees makes us trim harder
MARK_SIZE = 100
REPEATS = 5  # of one to three steps, before the run counts as a loop
IMAGE_SIZE = 5200  # the bytes of text that take as many tokens as a scaled image does
NEVER_ANSWERED = "The turn ended before this call returned. It may or may not have taken effect."


@dataclass
class Step:
    """A user's message, or a reply with the results of its calls. It is trimmed whole, so a call keeps its result."""

    message: UserText | Reply
    calls: dict[str, ToolCall] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    images: dict[str, list[Image]] = field(default_factory=dict)  # of the results
    rejected: int = 0
    size: int = 0
    by_user: bool = False
    handles: dict[str, str] = field(default_factory=dict)  # what stands for its long results once they are old
    saving: int = 0  # in bytes, when they do

    def add_result(self, key: str, text: str, images: list[Image]) -> None:
        self.results[key], self.images[key] = text, images
        self.size += (size := size_of(text) + IMAGE_SIZE * len(images))
        if size > 3 * MARK_SIZE:
            self.handles[key] = text[:80] + mark(len(text[80:]), key, 0) + " [image left out]" * len(images)
            self.saving += size - size_of(self.handles[key])

    def within(self, share: int) -> "Step":
        """With each result cut to that many bytes."""
        return replace(self, results={key: shrunk(text, share, key) for key, text in self.results.items()})

    def text(self) -> str:
        lines = [f"{'Agent' if isinstance(self.message, Reply) else 'User'}: {self.message.text}"]
        for key, call in self.calls.items():
            lines.append(f"Call {key}: {call.name}({as_text(call.args)})\nResult: {self.results.get(key, 'unknown')}")
        return "\n".join(lines)

    def messages(self, *, brief: bool = False) -> list[Message]:
        results = (
            ToolOutput(call, self.handles[key])
            if brief and key in self.handles
            else ToolOutput(call, self.results.get(key, NEVER_ANSWERED), self.images.get(key, ()))
            for key, call in self.calls.items()
        )
        return [self.message, *results]

    def fingerprint(self) -> list[object]:
        return [(call.name, call.args, self.results.get(key)) for key, call in self.calls.items()]


class Transcript:
    def __init__(self, home: Home, journal: Journal) -> None:
        self._home, self._journal, self._seen = home, journal, 0
        self.system = ""
        self.steps: list[Step] = []
        self.started: set[str] = set()  # calls with an intent
        self.iterations = 0  # replies in this turn
        self.trim = Trim(0)
        self.said: list[int] = []  # the steps that are the user's own messages
        self.has_cuts = False

    def catch_up(self) -> None:
        for entry in self._journal.entries[self._seen :]:
            self._take(entry)
        self._seen = len(self._journal.entries)

    def _take(self, entry: Entry) -> None:
        match entry:
            case SystemPrompt():
                self.system = entry.text
            case UserMessage():
                text = self._joined(entry.text, *entry.attached)
                self.said += [] if entry.repair else [len(self.steps)]
                self.steps.append(self._said(text, entry.attached, by_user=not entry.repair))
            case FilesRead():
                self.steps[-1] = self._said(self._joined(self.steps[-1].message.text, *entry.attached), entry.attached)
            case ModelReply():
                calls = {call.key: ToolCall(call.id, call.name, call.args) for call in entry.calls}
                size = size_of(entry.native or [entry.text, [vars(call) for call in entry.calls]])
                self.steps.append(Step(Reply(entry.text, list(calls.values()), native=entry.native), calls, size=size))
                self.iterations += 1
            case Intent():
                self.started.add(entry.key)
            case ToolResult():
                text = self._joined(entry.text, *entry.attached)
                self.steps[-1].add_result(entry.key, text, self._images(entry.attached))
                self.steps[-1].rejected += entry.invalid
            case OutputKept():
                self.has_cuts = True
            case Trim():
                self.trim, self.has_cuts = entry, True
            case TurnEnd() | Forked():
                self.iterations = 0

    def _joined(self, *parts: Part) -> str:
        return "\n\n".join(blobs.as_text(self._home, part) for part in parts)

    def _images(self, parts: list[Part]) -> list[Image]:
        shown = (part for part in parts if isinstance(part, Blob) and part.media_type.startswith("image/"))
        return [Image(one.name, one.media_type, one.sha256, partial(blobs.read, self._home, one)) for one in shown]

    def _said(self, text: str, attached: list[Part], *, by_user: bool = True) -> Step:
        images = self._images(attached)
        return Step(UserText(text, images), size=size_of(text) + IMAGE_SIZE * len(images), by_user=by_user)

    def pinned(self, trim: Trim) -> list[Step]:
        """The user's messages that stay, though the steps around them are left out."""
        return [self.steps[index] for index in self.said if trim.first_said <= index < trim.first_kept]

    @property
    def answer(self) -> str | None:
        last = self.steps[-1]
        return last.message.text.strip() if isinstance(last.message, Reply) and not last.calls else None

    @property
    def open_calls(self) -> dict[str, ToolCall]:
        last = self.steps[-1]
        return {key: call for key, call in last.calls.items() if key not in last.results}

    @property
    def going_in_circles(self) -> bool:
        recent = self.steps[len(self.steps) - min(self.iterations, 3 * REPEATS) :]
        if len(recent) >= REPEATS and all(0 < step.rejected == len(step.calls) for step in recent[-REPEATS:]):
            return True
        prints = [step.fingerprint() for step in recent]
        return any(prints[-size * REPEATS :] == prints[-size:] * REPEATS for size in (1, 2, 3) if prints)

    def progress(self) -> str:
        """What was done, for a run that is stopped short."""
        counts = Counter(call.name for step in self.steps[self.said[-1] :] for call in step.calls.values())
        done = ", ".join(f"{name} ({count})" for name, count in counts.items())
        return f"{self._journal.last_text() or ''}\n\n[Unfinished. Tool calls so far: {done}]".strip()


def shrunk(text: str, size: int, handle: str | None = None) -> str:
    """Its start and its end, in about that many bytes."""
    if size_of(text) <= size:
        return text
    limit = max(size - MARK_SIZE, 0) * len(text) // size_of(text)
    return excerpt(text, limit, handle) if handle else clip(text, limit)


def size_of(content: object) -> int:
    """In bytes, with a message's framing. No tokenizer makes more tokens than that."""
    return len(as_text(content).encode()) + 16
