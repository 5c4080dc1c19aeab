"""Fitting a conversation into a model's window.

First old results give way to their handles; then the model sums up the older steps. Each time half of the room is
freed, so that the start of the prompt stays the same, and cached, for many turns.
"""

from collections.abc import Sequence
from dataclasses import replace

from nightcrew.agent.summary import sum_up
from nightcrew.agent.tools.outputs import HISTORY, ROOM, output_read
from nightcrew.agent.transcript import BYTES_PER_TOKEN, Step, Transcript, size_of
from nightcrew.models.request import Message, Request, ToolSchema, UserText
from nightcrew.runs.entries import Trim
from nightcrew.runs.session import Session

TOOL_LIMIT = 128  # at the strictest provider
SHORTEST_RESULT = 400
LONGEST_SUMMARY = 12_000
_READER = ToolSchema(output_read.name, output_read.description, output_read.parameters)


class NoRoomError(Exception):
    def __init__(self, tokens: int) -> None:
        self.tokens = tokens


async def fit(
    session: Session, transcript: Transcript, model: str, tools: Sequence[ToolSchema], window: int, max_output: int
) -> tuple[Request, int]:
    """A request that fits in `window` tokens, and its size in bytes. Raises NoRoomError."""
    max_output = min(max_output, window // 4)
    whole = int((window - max_output) * BYTES_PER_TOKEN)
    fixed = _fixed(transcript, tools)
    if fixed + _size(transcript, transcript.trim) > whole:
        if tools and len(transcript.steps) > 1 and all(tool.name != _READER.name for tool in tools):
            session.offer(output_read)
            fixed = _fixed(transcript, tools := [*tools[: TOOL_LIMIT - 1], _READER])
        trim, share = _plan(transcript, whole - fixed, int(window * BYTES_PER_TOKEN / 2))
        if (trim.first_kept, trim.first_said) != (transcript.trim.first_kept, transcript.trim.first_said):
            summary = await sum_up(session, transcript, model, trim, share, whole, max_output)
            trim = replace(trim, summary=summary or trim.summary)
        if trim != transcript.trim:
            session.journal.write(trim)  # with the summary's charge, so that it is paid for once
            transcript.catch_up()
    session.kept[ROOM] = whole - fixed
    size = fixed + _size(transcript, transcript.trim)
    return Request(transcript.system, _messages(transcript, size, whole), tools, max_output), min(size, whole)


def _fixed(transcript: Transcript, tools: Sequence[ToolSchema]) -> int:
    return size_of(transcript.system) + size_of([vars(tool) for tool in tools])


def _size(transcript: Transcript, trim: Trim) -> int:
    saved = sum(step.saving for step in transcript.steps[trim.first_kept : trim.first_whole])
    steps = [*transcript.pinned(trim), *transcript.steps[trim.first_kept :]]
    return sum(step.size for step in steps) - saved + sum(size_of(note.text) for note in _note(transcript, trim))


def _plan(transcript: Transcript, room: int, half_window: int) -> tuple[Trim, int]:
    """What to keep, and how many bytes a new summary may take. The newest step is always kept."""
    steps, trim, last = transcript.steps, transcript.trim, len(transcript.steps) - 1
    said = [index for index in transcript.said if index >= trim.first_said]
    pinned, allowed = sum(steps[index].size for index in said), min(half_window, room * 0.85)
    if pinned > allowed:
        while len(said) > 1 and pinned > min(allowed, room / 2) * 0.7:
            pinned -= steps[said.pop(0)].size
    free = max(room - pinned, 0)
    share = min(free // 5, LONGEST_SUMMARY)

    excess, first_whole = _size(transcript, trim) - (room - free // 2), max(trim.first_whole, trim.first_kept)
    while excess > 0 and first_whole < last:
        excess -= steps[first_whole].saving
        first_whole += 1
    handled = replace(trim, first_whole=first_whole)
    # If it is the newest results that fill the room, a summary would be paid for and gain little.
    if _size(transcript, handled) - (steps[last].saving if excess > 0 else 0) <= room - free // 2:
        return handled, share

    first, left = last, free // 2 - share - steps[last].size
    while first > max(trim.first_kept, said[0]) and (left := left - _own_size(transcript, first - 1)) >= 0:
        first -= 1
    first_said = said[0] if said[0] > transcript.said[0] else 0
    return replace(trim, first_kept=first if first > 1 or first_said else 0, first_said=first_said), share


def _own_size(transcript: Transcript, index: int) -> int:
    """What keeping a step adds. The user's messages are counted already."""
    step = transcript.steps[index]
    return 0 if step.by_user else step.size - step.saving * (index < transcript.trim.first_whole)


def _note(transcript: Transcript, trim: Trim) -> list[UserText]:
    if not (count := trim.first_kept - len(transcript.pinned(trim))):
        return []
    note = f'[{count} earlier steps were trimmed to fit your context window: output_read(id="{HISTORY}") has them.]'
    return [UserText(f"{note}\nYour notes so far:\n{trim.summary}" if trim.summary else note)]


def _messages(transcript: Transcript, size: int, whole: int) -> list[Message]:
    trim = transcript.trim
    messages: list[Message] = [*(step.message for step in transcript.pinned(trim)), *_note(transcript, trim)]
    *older, newest = transcript.steps[trim.first_kept :]
    for index, step in enumerate(older, trim.first_kept):
        messages += step.messages(brief=index < trim.first_whole)
    return messages + (_shortened(newest, size, whole) if size > whole else newest).messages()


def _shortened(step: Step, size: int, whole: int) -> Step:
    """All else has given way, and the newest step is still too large."""
    results = sum(map(size_of, step.results.values()))
    if not results or (share := (results - (size - whole)) // len(step.results)) < SHORTEST_RESULT:
        raise NoRoomError(int((size - results) / BYTES_PER_TOKEN))
    return step.within(share)
