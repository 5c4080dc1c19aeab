import asyncio
from collections.abc import Iterator, Sequence

from nightcrew.delivery.routes import check_routes
from nightcrew.errors import NotFoundError, UsageError, suggest
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.policy import approvals, containment, gate, personas
from nightcrew.policy.rules import read_rules
from nightcrew.runs import lifecycle
from nightcrew.runs.entries import Intent, ModelReply, Note, ToolResult, UserMessage, every
from nightcrew.runs.executors import OutsideAgent
from nightcrew.runs.feature import ON_THIS_MACHINE, Feature, Finding, toolbox
from nightcrew.runs.origins import Person
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session, Tool
from nightcrew.runs.spec import PersonaCopy, RunSpec
from nightcrew.runs.tools import mcp_tool_name

EXPIRE_EVERY = 60.0


class Personas(Feature):
    executors = ON_THIS_MACHINE

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        if (copy := spec.persona_copy) and spec.persona in (None, copy.settings["id"]):
            return spec.but(persona=copy.settings["id"])
        return _with_persona(home, spec)

    async def prepare(self, session: Session) -> None:
        if (copy := session.spec.persona_copy) and not session.spec.creator:
            for warning in () if session.resumed else copy.warnings:
                session.journal.add(Note(warning))
            if not copy.named and _has_a_new_message(session):
                _take_the_active_persona(session, copy)
        if system := personas.of(session.home, session.spec).prompt.system.strip():
            session.instructions.append(system)

    def examine(self, home: Home) -> Iterator[Finding]:
        for persona_id in sorted({*personas.ids(home), personas.active_id(home)}):
            entry = personas.describe(home, persona_id)
            yield from (Finding("persona", "warning", warning) for warning in entry["warnings"])
            if entry["error"]:
                yield Finding("persona", "failed", entry["error"])
            elif entry["active"]:
                yield Finding("persona", "ok", f"{persona_id} is active.")


def _with_persona(home: Home, spec: RunSpec) -> RunSpec:
    """The run keeps a copy, so that an edit of the file changes no run that is under way."""
    try:
        persona, warnings = personas.examine(home, spec.persona or personas.active_id(home))
    except NotFoundError as error:
        if spec.persona:
            raise
        raise UsageError(f"personas/active.txt: {error} Mend it with `nightcrew personas activate ID`.") from None
    offered = {"memory": persona.memory.namespace, "model": persona.model.preferred_model}
    filled = {name: value for name, value in offered.items() if value and not getattr(spec, name)}
    if "model" in filled:
        try:
            catalog.settings(home, filled["model"])
        except UsageError:
            warnings.append(f"The persona prefers the model '{filled.pop('model')}', which config.yaml does not have.")
    settings = persona.model_dump(exclude_defaults=True)
    copy = PersonaCopy(settings=settings, named=bool(spec.persona), filled=list(filled), warnings=warnings)
    return spec.but(persona=persona.id, persona_copy=copy, **filled)


def _has_a_new_message(session: Session) -> bool:
    turn = session.journal.turn()
    return len(turn) < len(session.journal.entries) and [*map(type, turn)] == [UserMessage]


def _take_the_active_persona(session: Session, copy: PersonaCopy) -> None:
    home, before = session.home, session.spec
    spec = _with_persona(home, before.but(persona=None, **dict.fromkeys(copy.filled)))
    if spec != before:
        session.spec = spec
        changed = home.env.mask(spec.model_dump(mode="json", include={"persona", "model", "memory", "persona_copy"}))
        with session.journal.transaction():
            lifecycle.change(home, session.run.id, spec=session.run.stored_spec | changed)


class Policy(Feature):
    executors = ON_THIS_MACHINE

    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return (gate.ask_human,)

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        rules = read_rules(spec.allow)
        if rules and not spec.creator and not isinstance(spec.executor, OutsideAgent):
            known = [*toolbox(home, spec.but(origin=Person()))]
            of_servers = tuple(map(mcp_tool_name, home.config.mcp_servers))
            for rule in rules:
                if not rule.names(*known) and not rule.text.startswith(of_servers):
                    raise UsageError(f"--allow: The rule '{rule.text}' names no tool. {suggest(rule.tools[0], known)}")
        return spec

    async def prepare(self, session: Session) -> None:
        persona = personas.of(session.home, session.spec)
        session.tools = {name: tool for name, tool in session.tools.items() if persona.has_tool(name)}
        await containment.put_up(session, persona)

    async def release(self, session: Session, final: bool) -> None:
        """Audit the calls that a cancel or the time limit has cut short."""
        turn = session.journal.turn() if final else []
        cut = {intent.key for intent in every(Intent, turn)} - {result.key for result in every(ToolResult, turn)}
        for call in (call for reply in every(ModelReply, turn) for call in reply.calls):
            if call.key in cut:
                gate.record(session, call.key, call.name, call.args, "unknown", "The run ended first.")

    def turn_ended(self, home: Home, run: Run) -> None:
        approvals.withdraw(home, run.id)

    async def serve(self, home: Home) -> None:
        while True:
            await asyncio.to_thread(approvals.expire_overdue, home)
            await asyncio.sleep(EXPIRE_EVERY)

    def examine(self, home: Home) -> Iterator[Finding]:
        yield from containment.examine(home)
        if waiting := approvals.pending(home):
            yield Finding("approvals", "warning", f"Waiting for you: {len(waiting)}. See `nightcrew approvals list`.")
        try:
            check_routes(home, home.config.approvals.notify or "", RunSpec(cwd=str(home.path)))
        except UsageError as error:
            yield Finding("approvals", "failed", f"approvals.notify: {error}")
