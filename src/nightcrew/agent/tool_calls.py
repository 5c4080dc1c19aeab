"""Running a reply's tool calls: write the intent, act, write the result."""

import asyncio
import inspect
import logging
from itertools import takewhile

from nightcrew.agent.transcript import Transcript
from nightcrew.backends.base import backend_of
from nightcrew.config.environment import MASK
from nightcrew.errors import NightcrewError, StoreError, unknown
from nightcrew.models.request import ToolCall
from nightcrew.policy import gate
from nightcrew.runs.entries import Intent, ToolResult
from nightcrew.runs.outcome import FINAL, Failed, LostError, Outcome, Parked
from nightcrew.runs.outputs import shorten
from nightcrew.runs.session import Call, Session, Tool
from nightcrew.runs.tools import FunctionTool, Parts, ToolError, as_text

RESULT_LIMIT = 100_000  # for any tool. One that should show less calls `shorten` itself
OUTCOME_UNKNOWN = (
    "The worker stopped while this call was running, so its outcome is unknown. It was not repeated, and what was "
    "left of it has been ended. Check whether it took effect before you try it again."
)
log = logging.getLogger(__name__)


async def run_calls(session: Session, transcript: Transcript) -> None:
    """Run the next open call, together with those after it that may run side by side."""
    waiting = list(transcript.open_calls.items())
    group = list(takewhile(lambda item: _runs_in_parallel(session, item[1]), waiting)) or waiting[:1]
    ready: list[Call] = []
    stops: list[BaseException] = []
    for key, asked in group:
        try:
            if call := await _prepare(session, key, asked, key in transcript.started):
                ready.append(call)
        except Parked as parked:  # the others of its group need not wait with it
            stops.append(parked)
    async with session.around(*ready):
        for call in ready:
            session.journal.add(Intent(call.key))
        await session.journal.commit_with_others()
        stops += [stop for stop in await asyncio.gather(*map(_execute, ready), return_exceptions=True) if stop]
    if stops:
        raise min(stops, key=_urgency)


def _runs_in_parallel(session: Session, asked: ToolCall) -> bool:
    tool = session.tools.get(asked.name)
    return tool is None or tool.effect in ("read", "resumable")


def _urgency(stop: BaseException) -> tuple[bool, float]:
    """Of several reasons to stop, an end comes before a wait, and a short wait before a long one."""
    waits = isinstance(stop, Outcome) and stop.status not in FINAL
    return waits, getattr(stop, "wake_at", None) or float("inf")


async def _prepare(session: Session, key: str, asked: ToolCall, started: bool) -> Call | None:
    """The call, if it is to run now. If not, its result is in the journal."""
    tool, args = session.tools.get(asked.name), asked.args if isinstance(asked.args, dict) else {}
    # Policy must judge, and a person be shown, the very arguments that the tool will get.
    call = Call(session, key, asked.name, tool.as_meant(args) if isinstance(tool, FunctionTool) else args)
    if started and (tool is None or tool.effect == "write"):
        await backend_of(session).kill(key)
        await _finish(call, "unknown", OUTCOME_UNKNOWN)
        return None
    try:
        _validate(tool, asked, session)
    except NightcrewError as error:
        await _finish(call, "invalid", f"Nothing was run. {error}")
        return None
    try:
        if not started:
            await gate.check(session, key, call.name, call.args, changes=session.tools[call.name].effect != "read")
    except gate.DeniedError as denial:
        _add_result(call, str(denial), error=not isinstance(denial, gate.NotDoneError))
        return None
    except Failed as failure:
        _add_result(call, failure.error, error=True)  # committed with the run's end
        raise
    return call


def _validate(tool: Tool | None, asked: ToolCall, session: Session) -> None:
    if tool is None:
        raise unknown("tool", asked.name, session.tools)
    if not isinstance(asked.args, dict):
        raise ToolError("The arguments are not a valid JSON object.")
    if tool.effect != "read" and MASK in as_text(asked.args):
        raise ToolError(f"'{MASK}' stands for a secret that you cannot see; writing it would destroy that secret.")
    tool.validate(asked.args)


async def _execute(call: Call) -> None:
    journal, tool = call.session.journal, call.session.tools[call.name]
    try:
        if tool.effect == "database":
            return await journal.commit_with_others(lambda: _audit(call, "executed", _add_result(call, tool.run(call))))
        result = tool.run(call)
        await _finish(call, "executed", await result if inspect.isawaitable(result) else result)
    except Outcome as outcome:
        if outcome.status in FINAL:  # the result is committed with the run's end
            _audit(call, "failed", _add_result(call, outcome.error or outcome.status, error=True))
        raise
    except (LostError, StoreError):
        raise
    except NightcrewError as error:
        await _finish(call, "failed", str(error))
    except Exception as error:
        log.debug("The tool %s raised.", call.name, exc_info=True)
        await _finish(call, "failed", f"{type(error).__name__}: {error}")


async def _finish(call: Call, outcome: str, result: object) -> None:
    error, invalid = outcome != "executed", outcome == "invalid"
    await call.session.journal.commit_with_others(
        lambda: _audit(call, outcome, _add_result(call, result, error=error, invalid=invalid))
    )


def _audit(call: Call, outcome: str, text: str) -> None:
    gate.record(call.session, call.key, call.name, call.args, outcome, text)


def _add_result(call: Call, result: object, *, error: bool = False, invalid: bool = False) -> str:
    text = call.session.home.env.mask(shorten(call.session, as_text(result), RESULT_LIMIT)) or "(no output)"
    while call.session.remarks:
        text += f"\n[{call.session.remarks.pop(0)}]"
    images = call.session.journal.parts(result.images if isinstance(result, Parts) else ())
    call.session.journal.add(ToolResult(call.key, call.name, text, error, invalid, images))
    return text
