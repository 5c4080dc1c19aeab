"""An outside agent's work, in the journal's own terms."""

from collections.abc import Iterable
from typing import Any

from nightcrew.loop.prompt import add_first_message
from nightcrew.policy import gate
from nightcrew.runs.journal import Event, Usage
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.session import Session
from nightcrew.text import clip

RESULT_LIMIT = 100_000
CARRY_ON = "Your last turn did not finish. Check what has been done already, and carry on with the task."


def facts(events: Iterable[Event]) -> dict[str, Any]:
    """What notes have kept about the agent, such as its `session_id`. The latest value of each stands."""
    return {name: value for event in events for name, value in event.data.get("facts", {}).items()}


class Record:
    def __init__(self, session: Session, *, audited: bool = True) -> None:
        self._session, self._journal, self._audited = session, session.journal, audited
        self._said: list[str] = []
        self.open_calls: dict[str, dict[str, Any]] = {}  # by the agent's own id
        self.steps = 0

    @property
    def in_flight(self) -> bool:
        """Whether the agent may have this turn's message already."""
        return bool(facts(self._journal.turn()).get("sent"))

    def message(self, *, from_start: bool = False) -> str:
        """What this turn tells the agent: all that the user has said since an earlier turn reached it."""
        if not self._session.begun:
            add_first_message(self._session)
        events = self._journal.events
        earlier = [] if from_start else events[: len(events) - len(self._journal.turn())]
        reached = max((event.seq for event in earlier if facts([event]).get("sent")), default=0)
        unsent = [event.data for event in events[reached:] if event.kind == "user"]
        return "\n\n".join(part for data in unsent for part in (data["text"], *data.get("attached", []))) or CARRY_ON

    def sending(self, text: str, **known: Any) -> None:
        """Before the message goes, so that a crash cannot send it twice."""
        self._journal.note(text, facts={"sent": True, **known})

    def broken_off(self, name: str) -> Outcome:
        """For a turn in flight that cannot be taken up again. Only a person's resume sends the message anew."""
        self._journal.add("note", text=f"{name} was cut off.", facts={"sent": False})
        why = f"{name} was cut off in mid-task and cannot go on from there. Some of the work may have been done."
        return Outcome("interrupted", error=f"{why} A resume sends it the whole task again.")

    def text(self, delta: str) -> None:
        self._said.append(delta)
        run, observer = self._session.run, self._session.worker.observer
        if observer.streams(run):
            observer.text(run, delta)

    def call(self, call_id: str, name: str, args: object) -> None:
        self.steps += not self.open_calls
        key = f"{len(self._journal.events) + 1}.0"
        self.open_calls[call_id] = {"key": key, "id": call_id, "name": name, "args": args}
        self._journal.add("model", text=self._heard(), calls=[self.open_calls[call_id]])
        self._journal.commit()

    def result(self, call_id: str, text: str, *, error: bool) -> None:
        if call_id in self.open_calls:
            key, _, name, args = self.open_calls.pop(call_id).values()
            text = clip(self._session.home.env.mask(text), RESULT_LIMIT) or "(no output)"
            with self._journal.transaction():
                self._journal.add("result", key=key, name=name, text=text, error=error)
                if self._audited:
                    gate.record(self._session, key, name, args, "failed" if error else "executed", text)

    def key_of(self, call_id: str) -> str:
        """The key of the call that a request is about. Hermes asks under a new id, about its latest call."""
        call = self.open_calls.get(call_id) or next(reversed(self.open_calls.values()), None)
        return str(call["key"]) if call else f"{len(self._journal.events)}.{call_id}"

    def close(self, usage: Usage, text: str | None = None) -> str:
        """Stage the agent's last words, which the run's end commits, and return them."""
        heard = self._heard()
        last = heard if text is None else text.strip()
        self._journal.add("model", text=last, calls=[], usage=usage)
        return last

    def too_many_steps(self) -> Failed:
        return Failed("max_iterations", f"The agent reached its limit of {self._session.spec.max_iterations} turns.")

    def _heard(self) -> str:
        text, self._said = "".join(self._said).strip(), []
        return text
