from nightcrew.runs.entries import TurnEnd, every
from nightcrew.runs.feature import Feature
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session


class AnswerSchemas(Feature):
    async def prepare(self, session: Session) -> None:
        if _is_bound(session):
            from nightcrew.agent import answers

            session.instructions.append(answers.instruction(session.spec.answer_schema or {}))

    async def verify(self, session: Session, output: str) -> None:
        if flaw := flaw_in(session, output):
            raise Failed("check", flaw, output)


def flaw_in(session: Session, answer: str) -> str | None:
    """How an answer fails to fit the run's schema."""
    if not _is_bound(session):
        return None
    from nightcrew.agent import answers

    return answers.flaw(session.spec.answer_schema or {}, answer)


def _is_bound(session: Session) -> bool:
    """A schema binds the result, and not the answer to a reply that follows."""
    ends = every(TurnEnd, session.journal.entries) if session.spec.answer_schema else None
    return ends is not None and all(end.status != "succeeded" for end in ends)
