"""An outside agent's work, written into the journal as if it were the built-in agent's."""

from collections.abc import Sequence
from dataclasses import dataclass

from nightcrew.agent.prompt import add_first_message
from nightcrew.policy import gate
from nightcrew.runs import blobs
from nightcrew.runs.entries import (
    AgentSession,
    Entry,
    FilesRead,
    LinkChanged,
    ModelReply,
    RequestedCall,
    TaskCutOff,
    TaskEnded,
    TaskFailed,
    TaskSent,
    ToolResult,
    Usage,
    UserMessage,
    last,
)
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.session import Session
from nightcrew.text import clip

RESULT_LIMIT = 100_000
CARRY_ON = "Your last turn did not finish. Check what has been done already, and carry on with the task."


@dataclass
class TaskState:
    """How one turn's task stands with the agent."""

    sent: bool = False  # the agent may have the message
    cut_off: bool = False
    over: bool = False  # nothing of it runs any more
    down_since: float | None = None
    error_code: str | None = None
    exit_status: int | None = None

    @classmethod
    def of(cls, turn: Sequence[Entry]) -> "TaskState":
        state = cls()
        for entry in turn:
            match entry:
                case TaskSent():
                    state.sent, state.cut_off = True, False
                case TaskCutOff():
                    state.sent, state.cut_off = False, True
                case TaskEnded():
                    state.over, state.exit_status = True, entry.exit_status
                case TaskFailed():
                    state.error_code, state.over = entry.code, state.over or entry.code == "remote_refused"
                case LinkChanged():
                    state.down_since = None if entry.up else entry.at
        return state


def session_id(entries: Sequence[Entry]) -> str | None:
    """The agent's own name for the conversation."""
    named = (entry.session_id for entry in reversed(entries) if isinstance(entry, AgentSession | TaskSent | TaskEnded))
    return next(filter(None, named), None)


class Record:
    def __init__(self, session: Session, *, audited: bool = True) -> None:
        self._session, self._journal, self._audited = session, session.journal, audited
        self._said = ""
        self.open_calls: dict[str, RequestedCall] = {}  # by the agent's own id
        self.steps = 0

    @property
    def state(self) -> TaskState:
        return TaskState.of(self._journal.turn())

    def message(self, *, from_start: bool = False) -> str:
        """What this turn tells the agent: all that the user has said since an earlier turn reached it."""
        if not self._session.begun:
            add_first_message(self._session)
        entries = self._journal.entries
        sent = last(TaskSent, [] if from_start else entries[: len(entries) - len(self._journal.turn())])
        parts: list[blobs.Part] = []
        for entry in entries[sent.seq if sent else 0 :]:
            parts += [entry.text] if isinstance(entry, UserMessage) else []
            parts += entry.attached if isinstance(entry, UserMessage | FilesRead) else []
        return "\n\n".join(blobs.as_text(self._session.home, part) for part in parts) or CARRY_ON

    def broken_off(self, name: str) -> Outcome:
        """For a turn in flight that cannot be taken up again."""
        self._journal.add(TaskCutOff(f"{name} was cut off."))
        why = f"{name} was cut off in mid-task and cannot go on from there. Some of the work may have been done."
        return Outcome("interrupted", error=f"{why} A resume sends it the whole task again.")

    def text(self, delta: str) -> None:
        self._said += delta
        self._journal.draft[:] = [self._said]

    def call(self, call_id: str, name: str, args: object) -> None:
        self.steps += not self.open_calls
        self.open_calls[call_id] = RequestedCall(f"{len(self._journal.entries) + 1}.0", call_id, name, args)
        self._journal.write(ModelReply(self._heard(), [self.open_calls[call_id]]))

    def result(self, call_id: str, text: str, *, error: bool) -> None:
        if call := self.open_calls.pop(call_id, None):
            text = clip(self._session.home.env.mask(text), RESULT_LIMIT) or "(no output)"
            with self._journal.transaction():
                self._journal.add(ToolResult(call.key, call.name, text, error))
                if self._audited:
                    gate.record(self._session, call.key, call.name, call.args, "failed" if error else "executed", text)

    def key_of(self, call_id: str) -> str:
        """The key of the call that a request is about. Hermes asks under a new id, about its latest call."""
        call = self.open_calls.get(call_id) or next(reversed(self.open_calls.values()), None)
        return call.key if call else f"{len(self._journal.entries)}.{call_id}"

    def close(self, usage: Usage, text: str | None = None) -> str:
        """Stage the agent's last words, which the run's end commits, and return them."""
        heard = self._heard()
        answer = heard if text is None else text.strip()
        self._journal.add(ModelReply(answer, [], usage=usage))
        return answer

    def too_many_steps(self) -> Failed:
        return Failed("max_iterations", f"The agent reached its limit of {self._session.spec.max_iterations} turns.")

    def _heard(self) -> str:
        text, self._said = self._said.strip(), ""
        return text
