"""What goes to a model and what comes back, whoever provides it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from nightcrew.errors import NightcrewError
from nightcrew.runs.entries import Usage

ASSUMED_WINDOW = 128_000  # in tokens, for a model whose own is not known
OnText = Callable[[str], None] | None


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    args: dict[str, Any] | str  # text when the model's JSON was broken


@dataclass(frozen=True)
class Image:
    name: str
    media_type: str
    sha256: str
    load: Callable[[], bytes] = field(compare=False)  # so that a long conversation does not hold its images


@dataclass(frozen=True)
class UserText:
    text: str
    images: Sequence[Image] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    calls: Sequence[ToolCall] = ()
    usage: Usage = field(default_factory=Usage)
    finish: str | None = None  # "length" if it was cut off
    native: dict[str, Any] | None = None  # signed reasoning, which its provider wants back
    refusal: str | None = None  # why the provider stopped it, in its own words


@dataclass(frozen=True)
class ToolOutput:
    call: ToolCall
    text: str
    images: Sequence[Image] = ()


Message = UserText | Reply | ToolOutput


@dataclass(frozen=True)
class Request:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema]
    max_output_tokens: int


Fault = Literal[
    "unreachable",  # no connection, or the service is overloaded: worth waiting for
    "rate_limit",
    "timeout",
    "flaky",  # may work if it is simply tried again
    "too_long",
    "refused",  # this request will never work
    "setup",  # no request will work: a bad key, an unknown model, no credit
]


class ModelError(NightcrewError):
    def __init__(self, fault: Fault, message: str, retry_after: float | None = None, *, billed: bool = False) -> None:
        super().__init__(message)
        self.fault, self.retry_after = fault, retry_after
        self.billed = billed or fault == "timeout"  # the provider may have done the work, at a cost that nobody knows


class Client(Protocol):
    context_window: int

    async def ask(self, request: Request, on_text: OnText = None) -> Reply:
        """Make exactly one request. Raises ModelError."""

    def cost(self, usage: Usage) -> int | None:
        """None if the model's price is unknown."""
