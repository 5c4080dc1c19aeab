"""Where a run came from. Each run has one origin."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from nightcrew.config.fields import Strict
from nightcrew.runs.blobs import Blob


class _Origin(Strict):
    kind: str

    @model_serializer(mode="wrap")
    def _with_its_kind(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Specs are stored without their defaults, and this one tells the origins apart."""
        return {"kind": self.kind, **dump(self)}


class Person(_Origin):
    """Typed, sent from a chat, or asked for by a person's program."""

    kind: Literal["person"] = "person"


class JobSlot(_Origin):
    kind: Literal["job"] = "job"
    job: str  # its id
    by_hand: bool = False  # `cron run`
    retry: int = 0  # how many runs of this slot have failed before
    when: str | None = None
    when_changed: str | None = None
    input: str | None = None  # what the webhook or the job before brought
    source: str | None = None  # where `input` came from, if that is outside
    files: list[Blob] = []  # what the job before attached


class BatchItem(_Origin):
    kind: Literal["batch"] = "batch"
    batch: str
    index: int


class Parent(_Origin):
    """Another run's agent, which `RunSpec.creator` names."""

    kind: Literal["parent"] = "parent"
    depth: int = 0  # of subagents
    files: list[str] = []  # the texts that it passed on


class BoardCard(_Origin):
    kind: Literal["card"] = "card"
    card: str


class Peer(_Origin):
    """A nightcrew on another machine."""

    kind: Literal["peer"] = "peer"
    turn: int = 0  # that machine's count of the turn which made this run


class Fork(_Origin):
    """`runs fork`."""

    kind: Literal["fork"] = "fork"
    run: str
    at: int = 0  # how many of that run's replies it shares


class Undo(_Origin):
    """`runs undo`. No agent works in it."""

    kind: Literal["undo"] = "undo"
    run: str


Origin = Annotated[Person | JobSlot | BatchItem | Parent | BoardCard | Peer | Fork | Undo, Field(discriminator="kind")]
