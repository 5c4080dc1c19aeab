"""Fitting a conversation into a model's window."""

from collections.abc import Sequence
from dataclasses import replace

from nightcrew.agent.transcript import Step, Transcript, size_of
from nightcrew.models.request import Message, Request, ToolOutput, ToolSchema, UserText
from nightcrew.runs.entries import Trim
from nightcrew.runs.journal import Journal
from nightcrew.text import clip

BYTES_PER_TOKEN = 3.2  # on the safe side for prose and code; a provider that disagrees makes us trim harder
# Trimming goes well below the limit, so that the start of the prompt then stays the same, and cached, for many turns.
TRIM_TO = 0.6
SHORTEST_RESULT = 400


class NoRoomError(Exception):
    def __init__(self, tokens: int) -> None:
        self.tokens = tokens


def fit(
    journal: Journal, transcript: Transcript, tools: Sequence[ToolSchema], window: int, max_output_tokens: int
) -> tuple[Request, int]:
    """A request that fits in `window` tokens, and its size in bytes. Raises NoRoomError."""
    max_output_tokens = min(max_output_tokens, window // 4)
    fixed = size_of(transcript.system) + size_of([vars(tool) for tool in tools])
    room = int((window - max_output_tokens) * BYTES_PER_TOKEN) - fixed
    if _size(_kept(transcript, transcript.first_kept)) > room:
        first, last = transcript.first_kept, len(transcript.steps) - 1
        while first < last and _size(_kept(transcript, first)) > room * TRIM_TO:
            first += 1
        if first > max(transcript.first_kept, 1):
            journal.add(Trim(first))
            transcript.catch_up()
    steps = _kept(transcript, transcript.first_kept)
    messages = [message for step in steps for message in step.messages()]
    if (excess := _size(steps) - room) > 0:
        messages = _with_shorter_results(messages, excess, fixed + room)
    if left_out := len(transcript.steps) - len(steps):
        note = f"[{left_out} earlier steps of this conversation were trimmed to fit your context window.]"
        messages.insert(1, UserText(note))
    return Request(transcript.system, messages, tools, max_output_tokens), fixed + min(_size(steps), room)


def _kept(transcript: Transcript, first: int) -> list[Step]:
    pinned = sorted(index for index in {0, transcript.latest_user} if index < first)
    return [transcript.steps[index] for index in pinned] + transcript.steps[first:]


def _size(steps: list[Step]) -> int:
    return sum(step.size for step in steps)


def _with_shorter_results(messages: list[Message], excess: int, allowed: int) -> list[Message]:
    """Only the newest step is left, and it is still too large."""
    sizes = [size_of(message.text) for message in messages if isinstance(message, ToolOutput)]
    if not sizes or (share := (sum(sizes) - excess) // len(sizes)) < SHORTEST_RESULT:
        raise NoRoomError(int((allowed + excess - sum(sizes)) / BYTES_PER_TOKEN))
    return [
        replace(m, text=clip(m.text, share * len(m.text) // size_of(m.text)))
        if isinstance(m, ToolOutput) and size_of(m.text) > share
        else m
        for m in messages
    ]
