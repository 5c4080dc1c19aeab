"""The one decision on a tool call: allow, ask or deny."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any

from nightcrew.backends.shell import COMMAND_LIMIT
from nightcrew.backends.walls.plan import Walls
from nightcrew.policy import addresses, paths, programs
from nightcrew.policy.acts import HOLE, READ, SHELL, WRITES, Act, Command, FileUse, Match, split_glob
from nightcrew.policy.personas import Persona
from nightcrew.policy.rules import Rule, read_rules
from nightcrew.policy.standing import Standing, standing_of
from nightcrew.runs.session import Session
from nightcrew.runs.tools import as_text, first_argument, main_argument
from nightcrew.text import one_line

# They write, but only to end the run or to mark its own mail as read.
HARMLESS = ("report_failure", "state_write", "bus_drain")
_CHANGES_POLICY = re.compile(
    r"\bnightcrew\b.* (approvals (approve|deny|answer|revoke)|personas activate|budget set)\b|\bnightcrew restore\b"
)


class Action(IntEnum):
    ALLOW = 0
    ASK = 1
    DENY = 2


@dataclass(frozen=True)
class Verdict:
    action: Action
    why: str = ""
    subject: str = ""  # what `approve --always` would grant
    patterns: Sequence[str] = ()  # the wider globs that it could grant instead
    walls: Walls | None = None  # those that the call runs in
    asking: Sequence[Act] = ()  # the acts that a rule would have to allow
    leaks: Sequence[str] = ()  # how it could give a secret away


class Rights:
    """A persona's rules, and those that `--allow` adds for one run."""

    def __init__(self, persona: Persona, allow: Sequence[str]) -> None:
        self.persona, lists = persona, persona.approval
        self.granted, self.approved = read_rules(allow), read_rules(lists.auto_approve)
        self.gated, self.denied = read_rules(lists.require_approval), read_rules(lists.deny)
        self.restricting = [*self.denied, *self.gated]
        self.rules = [*self.restricting, *self.granted, *self.approved]

    def weigh(self, act: Act, line: str | None = None, *, inside: bool = False) -> Verdict:
        """`line` is the act's whole shell line, which a rule may spell out. Walls bound what is `inside`."""
        allowing = self.allow(act, line)
        granted = any(rule in self.granted for rule in allowing)
        verdicts = [Verdict(Action.ALLOW) if allowing or inside or not act.changes else self._by_default(act)]
        for rule in self.denied if granted else self.restricting:
            match = act.caught_by(rule)
            if match is Match.YES:
                action = Action.DENY if rule in self.denied else Action.ASK
                verdict = Verdict(action, f"{_in_words(act)} matches the rule {rule.text}.")
                if action is Action.DENY:
                    return verdict
                verdicts = [verdict, *verdicts[1:]]  # a rule that asks stands in place of `never`
            elif match is Match.MAYBE:
                verdicts.append(Verdict(Action.ASK, f"{_in_words(act)} may match the rule {rule.text}."))
            elif inside:
                continue
            elif act.opaque and rule.names(SHELL, READ, *WRITES) and not any(named.glob for named in allowing):
                verdicts.append(Verdict(Action.ASK, f"What {_in_words(act)} runs cannot be read."))
        return worst(verdicts)

    def _by_default(self, act: Act) -> Verdict:
        return Verdict(self.default, f"No rule of the persona '{self.persona.id}' allows {_in_words(act)}.")

    @property
    def default(self) -> Action:
        actions = {"auto-approve": Action.ALLOW, "never": Action.DENY}
        return actions.get(self.persona.approval.default_policy, Action.ASK)

    def allow(self, act: Act, line: str | None = None) -> list[Rule]:
        return [rule for rule in (*self.granted, *self.approved) if act.allowed_by(rule) or _spells(rule, line)]

    def name(self, real: Mapping[str, str], line: str | None, path: str, word: str) -> bool:
        """Whether a rule names a private path. One that lets any command run leaves nothing to guard."""
        read = FileUse(READ, path, changes=False, real={**real, path: path})
        for rule in (*self.granted, *self.approved):
            in_a_command = rule.glob is None or _spells(rule, line) or (word != "git" and word in rule.glob.split())
            if (line and rule.names(SHELL) and in_a_command) or (path and rule.glob and read.allowed_by(rule)):
                return True
        return False


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: verdict.action, default=Verdict(Action.ALLOW))


def _spells(rule: Rule, line: str | None) -> bool:
    return line is not None and rule.names(SHELL) and rule.glob == line.strip()


def _in_words(act: Act) -> str:
    subject = one_line(re.sub(f"{HOLE}+", "…", act.subject))
    if isinstance(act, FileUse):
        return f"{'writing' if act.changes else 'reading'} `{subject}`"
    return f"`{subject}`" if isinstance(act, Command) else f"`{act.tool}({subject})`"


def subject_of(session: Session, name: str, args: dict[str, Any]) -> str:
    """The call's main argument."""
    if key := {SHELL: "command", **dict.fromkeys((READ, *WRITES), "path")}.get(name):
        return as_text(args.get(key, ""))
    tool = session.tools.get(name)
    return main_argument(tool, args) if tool else first_argument(args)


async def judge(session: Session, rights: Rights, name: str, args: dict[str, Any], changes: bool) -> Verdict:
    subject = subject_of(session, name, args)
    if not rights.persona.has_tool(name):
        return Verdict(Action.DENY, f"The persona '{rights.persona.id}' does not have the tool {name}.")
    acts = _acts_of(name, subject, args, changes and name not in HARMLESS)
    if target := paths.protected_target(session, acts, subject):
        return Verdict(Action.DENY, f"No run may change {target}, which holds nightcrew's own settings or state.")
    if any(isinstance(act, Command) and act.changes and _CHANGES_POLICY.search(act.subject) for act in acts):
        return Verdict(Action.DENY, "Only a person may answer approvals, or change personas and budgets.")
    real = await _resolve_files(session, rights, acts)
    line, standing = subject if name == SHELL else None, Standing()
    if guarded := rights.default is not Action.ALLOW:
        standing = await standing_of(session, rights.persona, name, args, acts, partial(rights.name, real, line))
    if rights.persona.contained and args.get("outside"):  # even `git status` runs what a folder's files tell it to
        acts = [replace(act, changes=True) if isinstance(act, Command) and act.words else act for act in acts]
    verdicts = [rights.weigh(act, line, inside=standing.inside) for act in acts]
    asking = [act for act, one in zip(acts, verdicts, strict=True) if one.action is Action.ASK]
    leaks = standing.leaks
    fetches = guarded and name == addresses.FETCH and not rights.allow(acts[0])
    if fetches and addresses.is_made_up(session, rights.persona, subject):
        host = addresses.host_of(subject)
        leaks.append(f"Nothing that the run was given holds this address, and you did not name {host or 'its host'}.")
        subject = host or subject
    verdict = worst([*(Verdict(rights.default, why) for why in leaks), *verdicts])
    why = verdict.why[:1].upper() + verdict.why[1:]
    if rights.persona.contained and verdict.action is Action.ASK and (args.get("outside") or standing.shortfall):
        why = f"{why} It would run without walls. {standing.shortfall}".strip()
    subject = real.get(subject, subject) if name != SHELL else subject
    return Verdict(verdict.action, why, subject, () if leaks else _patterns(asking), standing.walls, asking, leaks)


def _patterns(asking: Sequence[Act]) -> list[str]:
    """One for each command that asks, or none if any act that asks has none."""
    found = [
        programs.pattern_for(act.words) if isinstance(act, Command) and act.words and not act.opaque else None
        for act in asking
    ]
    return list(dict.fromkeys(filter(None, found))) if all(found) else []


def line_changes(line: str) -> bool:
    """Whether a shell line may change anything. One that cannot be read may."""
    return any(act.changes for act in _acts_of(SHELL, line, {}, changes=True))


def _acts_of(name: str, subject: str, args: dict[str, Any], changes: bool) -> list[Act]:
    if name in (READ, *WRITES):
        return [FileUse(name, subject, changes=name != READ)]
    if name != SHELL:
        attached = {"spawn_subagent": args.get("context_files"), "attach_file": args.get("path")}.get(name)
        files = attached if isinstance(attached, list) else [attached] if attached else []
        return [Act(name, subject, changes), *(FileUse(READ, str(path), changes=False) for path in files)]
    if len(subject) > COMMAND_LIMIT:
        return [Command(SHELL, subject[:COMMAND_LIMIT], changes=True, opaque=True)]
    from nightcrew.policy.shell import acts_of

    # The line as a whole is there for rules that restrict a pipe, such as `curl * | sh`.
    return [*acts_of(subject), Command(SHELL, subject.strip(), changes=False)]


async def _resolve_files(session: Session, rights: Rights, acts: Sequence[Act]) -> dict[str, str]:
    """Only if a rule depends on it, since another backend has to be asked."""
    files = [act for act in acts if isinstance(act, FileUse)]
    tools = (READ, *WRITES) if any(act.changes for act in files) else (READ,)
    folders = [split_glob(rule.glob)[0] for rule in rights.rules if rule.glob and rule.names(*tools)]
    wanted = folders and any(isinstance(act, FileUse | Command) for act in acts)
    real = await paths.resolve(session, [".", *folders, *(act.subject for act in files)]) if wanted else {}
    for act in files:
        act.real = real
    return real
