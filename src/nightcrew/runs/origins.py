"""Where a run came from. Each run has one origin."""

from typing import Annotated, Literal

from pydantic import Field

from nightcrew.config.fields import Strict


class Person(Strict):
    """Typed, sent from a chat, or asked for by a person's program."""

    kind: Literal["person"] = "person"


class JobSlot(Strict):
    kind: Literal["job"] = "job"
    job: str  # its id
    by_hand: bool = False  # `cron run`
    retry: int = 0  # how many runs of this slot have failed before
    when: str | None = None
    when_changed: str | None = None
    input: str | None = None  # what the webhook or the job before brought
    source: str | None = None  # where `input` came from, if that is outside


class BatchItem(Strict):
    kind: Literal["batch"] = "batch"
    batch: str
    index: int


class Parent(Strict):
    """Another run's agent, which `RunSpec.creator` names."""

    kind: Literal["parent"] = "parent"
    depth: int = 0  # of subagents
    files: list[str] = []  # the texts that it passed on


class BoardCard(Strict):
    kind: Literal["card"] = "card"
    card: str


class Peer(Strict):
    """A nightcrew on another machine."""

    kind: Literal["peer"] = "peer"
    turn: int = 0  # that machine's count of the turn which made this run


Origin = Annotated[Person | JobSlot | BatchItem | Parent | BoardCard | Peer, Field(discriminator="kind")]
