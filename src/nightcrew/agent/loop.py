"""The loop. Its next step is a function of the journal, so starting and resuming are the same thing."""

from nightcrew.agent.answer_schemas import flaw_in
from nightcrew.agent.false_claims import challenge
from nightcrew.agent.hollow import doubt
from nightcrew.agent.model_calls import ask
from nightcrew.agent.prompt import open_turn
from nightcrew.agent.tool_calls import run_calls
from nightcrew.agent.tools.outputs import output_read
from nightcrew.agent.transcript import Transcript
from nightcrew.runs.entries import UserMessage, every
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session

REPAIRS = 2
MEND = "Give the whole answer again, mended."


async def work(session: Session) -> str:
    await open_turn(session)
    transcript = Transcript(session.home, session.journal)
    while True:
        transcript.catch_up()
        if transcript.answer is not None:
            if not _send_back(session, transcript.answer):
                return transcript.answer
            await session.journal.commit_with_others()
            continue
        session.checkpoint()
        if transcript.has_cuts:
            session.offer(output_read)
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


def _send_back(session: Session, answer: str) -> bool:
    if question := doubt(session) or challenge(session, answer):
        session.journal.add(UserMessage(question, repair=True))
        return True
    flaw = flaw_in(session, answer)
    if flaw is None or sum(sent.text.endswith(MEND) for sent in every(UserMessage, session.journal.turn())) >= REPAIRS:
        return False
    session.journal.add(UserMessage(f"{flaw} {MEND}", repair=True))
    return True
