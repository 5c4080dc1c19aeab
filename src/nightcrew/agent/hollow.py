"""Questioning an answer that comes after every attempt to do the work has failed."""

from nightcrew.policy.acts import SHELL
from nightcrew.policy.decision import line_changes
from nightcrew.runs.entries import ModelReply, RequestedCall, ToolResult, UserMessage, every
from nightcrew.runs.session import Session

_ASK = (
    "Was the task done all the same? If not, and there is no other permitted way, call report_failure with the reason. "
    "If it was, give your whole answer again."
)
NOTHING_CHANGED = f"[Every attempt to change something failed or was refused. {_ASK}]"
NOTHING_WORKED = f"[Every one of your calls failed. {_ASK}]"


def doubt(session: Session) -> str | None:
    """What to ask the model about its answer. It is asked once in a turn."""
    turn = session.journal.turn()
    failed = {result.key: result.error for result in every(ToolResult, turn)}
    if not any(failed.values()) or "report_failure" not in session.tools:
        return None
    if any(sent.repair and sent.text.endswith(f"{_ASK}]") for sent in every(UserMessage, turn)):
        return None
    if all(failed.values()) and (session.spec.quiet or by_a_local_model(session)):
        return NOTHING_WORKED
    tried = attempts(session)
    return NOTHING_CHANGED if tried and not any(worked for _, worked in tried) else None


def by_a_local_model(session: Session) -> bool:
    """Whether the answer is from one of the small models, which need closer watching."""
    name = every(ModelReply, session.journal.turn())[-1].model or ""
    known = session.home.config.models.get(name)
    return known.provider == "local" if known else name.startswith("local:")


def attempts(session: Session) -> list[tuple[RequestedCall, bool]]:
    """The turn's calls that would change something, and whether each worked."""
    turn = session.journal.turn()
    worked = {result.key for result in every(ToolResult, turn) if not result.error}
    calls = (call for reply in every(ModelReply, turn) for call in reply.calls)
    return [(call, call.key in worked) for call in calls if _would_change(session, call)]


def _would_change(session: Session, call: RequestedCall) -> bool:
    if call.name == SHELL and isinstance(call.args, dict) and isinstance(line := call.args.get("command"), str):
        return line_changes(line)
    tool = session.tools.get(call.name)
    return tool is None or tool.effect != "read"
