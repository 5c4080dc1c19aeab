"""The loop. Its next step is a function of the journal, so starting and resuming are the same thing."""

from collections.abc import Callable

from nightcrew.loop.asking import ask
from nightcrew.loop.calls import run_calls
from nightcrew.loop.prompt import open_turn
from nightcrew.loop.transcript import Transcript
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session

REPAIRS = 2


async def work(session: Session) -> str:
    await open_turn(session)
    transcript = Transcript(session.journal)
    while True:
        transcript.catch_up()
        if transcript.answer is not None:
            if not _send_back(session, transcript.answer):
                return transcript.answer
            await session.journal.commit_with_others()
            continue
        session.checkpoint()
        if transcript.open_calls:
            await run_calls(session, transcript)
        elif transcript.going_in_circles:
            raise Failed("loop", "The model kept repeating calls with the same results, or calls that cannot run.")
        elif transcript.iterations >= session.spec.max_iterations:
            limit = session.spec.max_iterations
            error = f"The run reached its limit of {limit} model calls. Raise --max-iterations, or resume it."
            raise Failed("max_iterations", error, transcript.progress())
        else:
            await ask(session, transcript)


def reviewers(session: Session) -> list[Callable[[str], str | None]]:
    """A feature may add one in `prepare`. It names an answer's flaw, which the model then gets a chance to mend."""
    return session.keep(reviewers, list)


def _send_back(session: Session, answer: str) -> bool:
    flaw = next(filter(None, (review(answer) for review in reviewers(session))), None)
    if flaw is None or sum("repair" in event.data for event in session.journal.turn()) >= REPAIRS:
        return False
    session.journal.add("user", text=f"{flaw} Give the whole answer again, mended.", repair=True)
    return True
