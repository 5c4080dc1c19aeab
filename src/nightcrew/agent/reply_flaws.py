"""Replies that cannot be used as they are, and what the model is told so that the next one can."""

from dataclasses import dataclass, field, replace

from nightcrew.models import markup
from nightcrew.models.request import Fault, Message, ModelError, Reply, UserText

SECOND_TRIES = 2
GO_ON = "Your reply was cut off. Go on from exactly where it stopped, and repeat nothing."
SHORTER = "Your reply was cut off at the output limit, and nothing was run. Think less, and take a smaller step."
ANSWER = "Your reply was empty. Go on with the task, or give your final answer now."
CALL_PROPERLY = "You wrote a tool call as text, so it was not run. Make it as a real tool call, or answer in words."


@dataclass
class SecondTries:
    """What follows the conversation in the next request. The journal gets only the reply that comes of it."""

    messages: list[Message] = field(default_factory=list)
    begun: str = ""  # the text of the replies that were cut off
    count: int = 0
    was_cut: bool = False

    def whole(self, reply: Reply) -> Reply:
        if not self.begun:
            return reply
        return replace(reply, text=self.begun + reply.text, native=reply.native if reply.calls else None)

    def after(self, reply: Reply, flaw: "Flaw", *, rationed: bool) -> None:
        """A reply that had only a share of the room is simply asked for again, with all of it."""
        self.count += 1
        self.was_cut |= reply.finish == "length"
        if rationed and flaw.remedy == SHORTER:
            return
        if flaw.remedy == GO_ON:
            self.begun += reply.text
        said = self.begun or (reply.text if flaw.remedy == CALL_PROPERLY else "(nothing)")
        self.messages = [Reply(said), UserText(GO_ON if self.begun else str(flaw.remedy))]


class Flaw(ModelError):
    """With a remedy, the model is told it and asked again."""

    def __init__(self, message: str, remedy: str | None = None, fault: Fault = "refused") -> None:
        super().__init__(fault, message)
        self.remedy = remedy


def flaw_in(reply: Reply, limit: int) -> Flaw | None:
    if reply.finish == "length":
        remedy = GO_ON if reply.text.strip() and not reply.calls and not markup.holds_a_call(reply.text) else SHORTER
        return Flaw(f"The reply was cut off at the output limit of {limit:,} tokens.", remedy)
    if reply.finish == "content_filter":
        return Flaw(f"The provider refused to answer: {reply.refusal or 'its content filter stopped the reply.'}")
    if reply.finish == "error":
        return Flaw(f"The provider stopped the reply ({reply.refusal or 'error'}).", fault="flaky")
    if reply.calls:
        return None
    if markup.holds_a_call(reply.text):
        return Flaw("The model wrote a tool call as text, which its server did not read as one.", CALL_PROPERLY)
    return None if reply.text.strip() else Flaw("The reply was empty.", ANSWER)
