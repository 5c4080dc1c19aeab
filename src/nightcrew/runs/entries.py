"""Everything that a journal can hold: one class for each kind of entry. Read them with `match`."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import TypeAdapter

from nightcrew.runs.blobs import Blob, Part
from nightcrew.runs.outcome import Reason, Status

KINDS: dict[str, type["Entry"]] = {}


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: int | None = None


@dataclass(frozen=True)
class RequestedCall:
    key: str  # ours: unique within the run
    id: str  # the model's
    name: str
    args: Any  # text when the model's JSON was broken


@dataclass
class Entry:
    kind: ClassVar[str]  # its name in the database and in JSON
    _: KW_ONLY
    seq: int = 0  # from 1. The journal sets this and the time
    at: float = 0

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, KINDS[kind] = kind, cls


# The conversation


@dataclass
class SystemPrompt(Entry, kind="system"):
    text: str


@dataclass
class Offer(Entry, kind="offer"):
    """What the requests from here on carry besides the conversation, so that a past request can be rebuilt."""

    model: str
    tools: Blob  # their schemas, as JSON
    max_output_tokens: int
    settings: dict[str, Any]


@dataclass
class UserMessage(Entry, kind="user"):
    text: str
    attached: list[Part] = field(default_factory=list)  # what the model reads along with it
    repair: bool = False  # we wrote it, to have a flawed answer corrected
    job: str | None = None  # the id of the scheduled task that came due in this chat
    turn: int | None = None  # the controller's count, for a run that another machine asked for
    files: list[Blob] = field(default_factory=list)  # of a reply, as they came. A FilesRead follows


@dataclass
class FilesRead(Entry, kind="files_read"):
    """The files of the message before it, as the model takes them."""

    attached: list[Part]


@dataclass
class ModelReply(Entry, kind="model"):
    text: str
    calls: list[RequestedCall]
    model: str | None = None
    usage: Usage | None = None
    native: dict[str, Any] | None = None  # signed reasoning, which its provider wants back


@dataclass
class Intent(Entry, kind="intent"):
    """The call with this key is about to start."""

    key: str


@dataclass
class ToolResult(Entry, kind="result"):
    key: str
    name: str
    text: str
    error: bool = False
    invalid: bool = False  # the call could not be run at all
    attached: list[Part] = field(default_factory=list)


@dataclass
class Trim(Entry, kind="trim"):
    """How the conversation is shortened from here on, to fit the model's window. The numbers count its steps."""

    first_kept: int  # earlier steps are left out, but for the user's messages
    first_whole: int = 0  # earlier results give way to their handles
    first_said: int = 0  # earlier messages of the user are left out too
    summary: str = ""  # of what is left out


@dataclass
class TurnEnd(Entry, kind="end"):
    status: Status
    reason: Reason | None
    error: str | None
    output: str | None


# What happened on the way. Each has a line for people, and the model does not read them.


@dataclass
class Note(Entry, kind="note"):
    text: str


@dataclass
class ModelFault(Note, kind="fault"):
    """A model call failed, or the budget refused it."""

    fault: str  # a `models.request.Fault`, "budget", or the key of this run's own cap


@dataclass
class Charge(Note, kind="charge"):
    """A model call that was paid for, and whose reply is not part of the conversation."""

    usage: Usage
    model: str | None = None
    partial: str = ""


@dataclass
class OutputKept(Note, kind="kept"):
    """The whole of a text that the model was shown a part of."""

    id: str
    blob: Blob


@dataclass
class GatePassed(Note, kind="gate"):
    gate: str
    output: Part
    seen: str | None = None  # the hash that --when-changed compares


@dataclass
class ItemsTaken(Note, kind="items"):
    titles: list[str]
    links: list[str] = field(default_factory=list)  # the addresses in them, which the run may follow


@dataclass
class StateWritten(Note, kind="state"):
    state: str


@dataclass
class ScriptOutput(Note, kind="script"):
    stdout: str


@dataclass
class FileAttached(Note, kind="file"):
    """It goes out with the result."""

    file: Blob
    source: str  # its path, or who passed it on


@dataclass
class BackendUsed(Note, kind="backend"):
    backend: str


@dataclass
class WallMet(Note, kind="wall"):
    """A contained command was stopped."""

    option: str | None = None  # the run option that would let it through


@dataclass
class SubagentStarted(Note, kind="subagent"):
    run_id: str


@dataclass
class SubagentParked(Note, kind="subagent_parked"):
    run_id: str


@dataclass
class BusDrained(Note, kind="bus"):
    messages: list[dict[str, Any]]  # in peerbus's shape, with `hops`


@dataclass
class Forked(Note, kind="forked"):
    """The entries before this one are copies of another run's."""


# What it did to a folder of this machine


@dataclass
class FilesChanged(Note, kind="files_changed"):
    """What one call changed. The call ended when this was written."""

    workdir: str
    machine: str
    began: float
    listing: Blob  # each path, with its versions before and after, as JSON


@dataclass
class NotRecorded(Note, kind="not_recorded"):
    """Something that undo cannot take back."""


@dataclass
class WorktreeMade(Note, kind="worktree"):
    repository: str
    path: str
    branch: str
    base: str  # the commit that the branch began at


# In a rehearsal


@dataclass
class WouldAsk(Note, kind="would_ask"):
    tool: str
    subject: str
    why: str
    options: list[str] = field(default_factory=list)  # the run options under which it would not


@dataclass
class CallRecorded(Note, kind="call_recorded"):
    """In place of being done."""

    tool: str
    args: dict[str, Any]


@dataclass
class NoWall(Note, kind="no_wall"):
    """Commands and edits that change something were not run."""


# A task for another agent, on this machine or another


@dataclass
class HostProbed(Note, kind="host"):
    agent: str
    mode: Literal["attach", "acp", "stream-json", "text"]
    workspace: str
    takes_folder: bool
    key: str  # names the task there, since a run's id may be another controller's too


@dataclass
class TaskSent(Note, kind="task_sent"):
    """Written before the message goes, so that a crash cannot send it twice."""

    session_id: str | None = None  # the agent's own name for the conversation
    counts_tokens: bool = True


@dataclass
class AgentSession(Note, kind="agent_session"):
    session_id: str


@dataclass
class TaskCutOff(Note, kind="task_cut_off"):
    """The agent no longer has the task, and only a person's resume sends it again."""


@dataclass
class TaskEnded(Note, kind="task_ended"):
    exit_status: int | None = None
    session_id: str | None = None


@dataclass
class TaskFailed(Note, kind="task_failed"):
    code: str


@dataclass
class LinkChanged(Note, kind="link"):
    up: bool


@dataclass
class CallPermitted(Entry, kind="permit"):
    """Like an Intent, for a call that an outside agent makes itself."""

    key: str
    call_id: str
    name: str
    args: dict[str, Any]


@dataclass
class PermitClosed(Entry, kind="permit_closed"):
    call_id: str


@dataclass
class CallDecided(Note, kind="call_decided"):
    """The approval under this key is used up. The model reads `refusal` in place of the call's result."""

    key: str
    call_id: str
    refusal: str | None = None


@dataclass
class CallHeld(Note, kind="call_held"):
    """The run parks at this call. With no `name` it cannot be replayed."""

    not_run: list[str]  # the ids of the calls that were open
    name: str | None = None
    args: Any = None


@dataclass
class CallReplayed(Note, kind="call_replayed"):
    pass


E = TypeVar("E", bound=Entry)


def every(kind: type[E], entries: Iterable[Entry]) -> list[E]:
    return [entry for entry in entries if isinstance(entry, kind)]


def last(kind: type[E], entries: Sequence[Entry]) -> E | None:
    return next((entry for entry in reversed(entries) if isinstance(entry, kind)), None)


def dump(entry: Entry, *, whole: bool = False) -> dict[str, Any]:
    """Its own fields as JSON. Those that have their default are left out, unless `whole`."""
    data: dict[str, Any] = _adapter(entry.kind).dump_python(entry, exclude={"seq", "at"}, exclude_defaults=not whole)
    return data


def load(kind: str, data: dict[str, Any], seq: int = 0, at: float = 0) -> Entry:
    return _adapter(kind).validate_python({**data, "seq": seq, "at": at})


@cache
def _adapter(kind: str) -> TypeAdapter[Entry]:
    return TypeAdapter(KINDS[kind])
