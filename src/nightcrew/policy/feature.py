from collections.abc import Iterator, Sequence

from nightcrew.delivery.routes import check_routes
from nightcrew.errors import NotFoundError, UsageError, suggest
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.policy import approvals, gate, personas
from nightcrew.policy.rules import read_rules
from nightcrew.runs import lifecycle
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session, toolbox
from nightcrew.runs.spec import BUILT_IN_AGENT, RunSpec
from nightcrew.runs.tools import Tool


class Personas(Feature):
    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        note = spec.notes.get(personas.NOTE)
        if spec.host:
            return spec
        if note and spec.persona in (None, note["persona"]["id"]):
            return spec.but(persona=note["persona"]["id"])
        return _with_persona(home, spec)

    async def prepare(self, session: Session) -> None:
        if session.spec.host:
            return
        note = session.spec.notes.get(personas.NOTE, {})
        if not session.begun:
            for warning in note.get("warnings", []) if not session.resumed and not session.spec.creator else []:
                session.journal.add("note", text=warning)
        elif not note.get("named", True) and not session.spec.creator and _has_a_new_message(session):
            _take_the_active_persona(session)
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
    note = {"persona": persona.model_dump(exclude_defaults=True), "named": bool(spec.persona), "filled": list(filled)}
    return spec.but(persona=persona.id, **filled).noting(personas.NOTE, note | {"warnings": warnings})


def _has_a_new_message(session: Session) -> bool:
    turn = session.journal.turn()
    return len(turn) < len(session.journal.events) and [event.kind for event in turn] == ["user"]


def _take_the_active_persona(session: Session) -> None:
    home, before = session.home, session.spec
    spec = _with_persona(home, before.but(persona=None, **dict.fromkeys(before.notes[personas.NOTE]["filled"])))
    if spec != before:
        session.spec = spec
        changed = home.env.mask(spec.model_dump(mode="json", include={"persona", "model", "memory", "notes"}))
        with session.journal.transaction():
            lifecycle.change(home, session.run.id, spec=session.run.stored_spec | changed)


class Policy(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return (gate.ask_human,)

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        rules = read_rules(spec.allow)
        if rules and not spec.creator and not spec.host and spec.agent == BUILT_IN_AGENT:
            known = [*toolbox(home, spec.but(by_person=True))]
            of_servers = tuple(f"{server}_" for server in home.config.mcp_servers)
            for rule in rules:
                if not rule.names(*known) and not rule.text.startswith(of_servers):
                    raise UsageError(f"--allow: The rule '{rule.text}' names no tool. {suggest(rule.tools[0], known)}")
        return spec

    async def prepare(self, session: Session) -> None:
        if not session.spec.host:
            persona = personas.of(session.home, session.spec)
            session.tools = {name: tool for name, tool in session.tools.items() if persona.has_tool(name)}

    async def release(self, session: Session, final: bool) -> None:
        """Audit the calls that a cancel or the time limit has cut short."""
        turn = session.journal.turn() if final else []
        cut = {e.data["key"] for e in turn if e.kind == "intent"} - {e.data["key"] for e in turn if e.kind == "result"}
        for call in (call for event in turn if event.kind == "model" for call in event.data["calls"]):
            if call["key"] in cut:
                gate.record(session, call["key"], call["name"], call["args"], "unknown", "The run ended first.")

    def turn_ended(self, home: Home, run: Run) -> None:
        approvals.withdraw(home, run.id)

    def examine(self, home: Home) -> Iterator[Finding]:
        if waiting := approvals.pending(home):
            yield Finding("approvals", "warning", f"Waiting for you: {len(waiting)}. See `nightcrew approvals list`.")
        try:
            check_routes(home, home.config.approvals.notify or "", RunSpec(cwd=str(home.path)))
        except UsageError as error:
            yield Finding("approvals", "failed", f"approvals.notify: {error}")
