"""Catching an answer that tells of a change which no call made. Only the small local models are checked for it."""

import re
from pathlib import Path

from nightcrew.agent.hollow import attempts, by_a_local_model
from nightcrew.policy.acts import SHELL, tokens
from nightcrew.runs.entries import FilesChanged, NotRecorded, RequestedCall, TurnEnd, UserMessage, every, last
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session
from nightcrew.workdirs.feature import local_workdir

NOT_MADE = "[No call of yours has changed or saved anything. If the task asks for that, do it now with a tool call.]"
_DO = "add|append|change|copy|create|delete|edit|move|remember|remove|rename|replace|save|set|store|turn|update"
_DONE = (
    "added|appended|changed|copied|created|deleted|edited|moved|noted|put|removed|renamed|replaced|saved|set|stored|"
    "turned|updated|written|wrote"
)
_ORDER = re.compile(rf"(?im)(^|\. |\b(and|then|please) )({_DO}|write\b.* (to|into)) ")
_I_DID = re.compile(rf"(?i)\bI( have|'ve)?( \w+ly| now)? ({_DONE})\b")
_IT_IS_DONE = re.compile(rf"(?i)\b(been|was|were|is|are)( \w+ly)? ({_DONE}|now)\b|\bnow (holds|has|contains)\b")
_DENIAL = re.compile(r"(?i)\b(no|not|none|nothing)\b|n't")
_FILE_COMMAND = re.compile(r"(rm|mv|cp|sed|touch|mkdir|echo|printf) [^;&|$`\n]*")


def challenge(session: Session, answer: str) -> str | None:
    """What to tell a model that was to change something, or says that it did. It is told once."""
    if not (session.takes_tools and by_a_local_model(session)):
        return None
    said = every(UserMessage, session.journal.turn())
    ordered = any(_ORDER.search(sent.text) for sent in said if not sent.repair)
    if not ordered and last(TurnEnd, session.journal.entries):  # it may be telling of an earlier turn
        return None
    claimed = tells_of_a_change(answer, ordered=ordered)
    if not (ordered or claimed) or _has_changed(session):
        return None
    if not any(sent.repair and sent.text == NOT_MADE for sent in said):
        return NOT_MADE
    if claimed:
        raise Failed("agent", "The model says that it made a change, but none of its calls changed anything.")
    return None


def tells_of_a_change(answer: str, *, ordered: bool) -> bool:
    """That something "was added" may be a finding, so it counts only if the task asks for a change."""
    sentences = [each for each in re.split(r"[.!?]\s|\n", answer) if not _DENIAL.search(each)]
    return any(_I_DID.search(each) or (ordered and _IT_IS_DONE.search(each)) for each in sentences)


def _has_changed(session: Session) -> bool:
    if every(FilesChanged, session.journal.turn()):
        return True
    recorded = not (session.spec.rehearse or every(NotRecorded, session.journal.entries))
    workdir = local_workdir(session.home, session.spec) if recorded else None
    return any(worked and not (workdir and _only_in(workdir, call)) for call, worked in attempts(session))


def _only_in(workdir: Path, call: RequestedCall) -> bool:
    """Whether all that it could change is files there. Such a command can succeed and change none, as `rm -f` does."""
    line = call.args.get("command", "") if call.name == SHELL and isinstance(call.args, dict) else ""
    paths = ((workdir / word).resolve() for word in tokens(line))
    return bool(_FILE_COMMAND.fullmatch(line)) and "~" not in line and all(p.is_relative_to(workdir) for p in paths)
