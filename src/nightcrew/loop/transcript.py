"""The conversation that a journal describes."""

from collections import Counter
from dataclasses import dataclass, field

from nightcrew.models.request import Message, Reply, ToolCall, ToolResult, UserMessage
from nightcrew.runs.journal import Event, Journal
from nightcrew.runs.tools import as_text

REPEATS = 5  # of one to three steps, before the run counts as a loop
NEVER_ANSWERED = "The turn ended before this call returned. It may or may not have taken effect."


@dataclass
class Step:
    """A user's message, or a reply with the results of its calls. It is trimmed whole, so a call keeps its result."""

    message: UserMessage | Reply
    calls: dict[str, ToolCall] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    rejected: int = 0
    size: int = 0

    def messages(self) -> list[Message]:
        results = (ToolResult(call, self.results.get(key, NEVER_ANSWERED)) for key, call in self.calls.items())
        return [self.message, *results]

    def fingerprint(self) -> list[object]:
        return [(call.name, call.args, self.results.get(key)) for key, call in self.calls.items()]


class Transcript:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._seen = journal, 0
        self.system = ""
        self.steps: list[Step] = []
        self.started: set[str] = set()  # calls with an intent
        self.iterations = 0  # replies in this turn
        self.first_kept = 0  # the steps before this one have been trimmed, but for the user's first and latest
        self.latest_user = 0

    def catch_up(self) -> None:
        for event in self._journal.events[self._seen :]:
            self._take(event)
        self._seen = len(self._journal.events)

    def _take(self, event: Event) -> None:
        data = event.data
        match event.kind:
            case "system":
                self.system = data["text"]
            case "user":
                text = "\n\n".join([data["text"], *data.get("attached", [])])
                self.latest_user = len(self.steps)
                self.steps.append(Step(UserMessage(text), size=size_of(text)))
            case "model":
                calls = {call["key"]: ToolCall(call["id"], call["name"], call["args"]) for call in data["calls"]}
                reply = Reply(data["text"], list(calls.values()), native=data.get("native"))
                self.steps.append(Step(reply, calls, size=size_of(data.get("native") or [data["text"], data["calls"]])))
                self.iterations += 1
            case "intent":
                self.started.add(data["key"])
            case "result":
                step = self.steps[-1]
                step.results[data["key"]] = data["text"]
                step.rejected += bool(data.get("invalid"))
                step.size += size_of(data["text"])
            case "trim":
                self.first_kept = data["first_kept"]
            case "end":
                self.iterations = 0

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
        counts = Counter(call.name for step in self.steps[self.latest_user :] for call in step.calls.values())
        done = ", ".join(f"{name} ({count})" for name, count in counts.items())
        return f"{self._journal.last_text() or ''}\n\n[Unfinished. Tool calls so far: {done}]".strip()


def size_of(content: object) -> int:
    """In bytes, with a message's framing. No tokenizer makes more tokens than that."""
    return len(as_text(content).encode()) + 16
