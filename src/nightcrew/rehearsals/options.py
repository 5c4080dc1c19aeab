"""The narrowest run options under which a call would not have asked."""

import glob
import re
import shlex

from nightcrew.policy import addresses, personas, programs
from nightcrew.policy.acts import HOLE, SHELL, Act, Command, FileUse
from nightcrew.policy.decision import Rights, Verdict, judge
from nightcrew.runs.session import Call


async def options_for(call: Call, verdict: Verdict) -> list[str]:
    """Policy judges the call again with the rules, so that none is suggested which would not do."""
    session, rules = call.session, list(dict.fromkeys(map(_rule, verdict.asking)))
    rights = Rights(personas.of(session.home, session.spec), [*session.spec.allow, *filter(None, rules)])
    if not all(rules) or (await judge(session, rights, call.name, call.args, changes=True)).asking:
        rules = [f"{SHELL}({verdict.subject.strip()})" if call.name == SHELL else call.name] if rules else []
    options = [("--allow", str(rule)) for rule in rules]
    options += [("--allow-read", path) for path in re.findall(r"`--allow-read (.+?)`", " ".join(verdict.leaks))]
    options += [("--allow-host", verdict.subject)] if verdict.leaks and call.name == addresses.FETCH else []
    return [shlex.join(option) for option in options]


def _rule(act: Act) -> str | None:
    if isinstance(act, Command):
        if act.opaque or not act.words:
            return None
        # A subcommand's arguments, such as a commit's message, differ from night to night.
        if wider := programs.pattern_for(act.words):
            return f"{SHELL}({wider})"
    if HOLE in act.subject:
        return None
    is_a_name = isinstance(act, Command | FileUse) or re.fullmatch(r"\S{1,80}", act.subject)
    return f"{act.tool}({glob.escape(act.subject)})" if is_a_name else act.tool
