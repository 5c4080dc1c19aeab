"""What a run will have to ask for, so that its owner hears it before going to bed."""

from nightcrew.backends.walls import enclosure
from nightcrew.home import Home
from nightcrew.policy import personas
from nightcrew.policy.acts import SHELL, WRITES
from nightcrew.policy.decision import HARMLESS, Action, Rights
from nightcrew.policy.rules import Rule
from nightcrew.runs.executors import RemoteHost, Script
from nightcrew.runs.feature import toolbox
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import mcp_tool_name


def must_ask(home: Home, spec: RunSpec) -> list[str]:
    """A phrase for each kind of call that would park such a run."""
    if isinstance(spec.executor, Script | RemoteHost):
        return []
    rights = Rights(personas.of(home, spec), spec.allow)
    place = spec.backend or home.config.execution.backend
    walled = rights.persona.contained and place in ("local", "auto", "sandbox") and bool(enclosure.kind(home))
    changing = {name: tool.effect != "read" and name not in HARMLESS for name, tool in toolbox(home, spec).items()}
    changing |= {f"{mcp_tool_name(server)}*": True for server in home.config.mcp_servers}
    offered = [Rule(name, (name,), None) for name in (["*"] if spec.tools is None else spec.tools)]
    return [
        phrase
        for name, changes in changing.items()
        if rights.persona.has_tool(name) and any(rule.names(name) for rule in offered)
        for phrase in _asked_of(rights, name, changes, walled)
    ]


def _asked_of(rights: Rights, name: str, changes: bool, walled: bool) -> list[str]:
    granted, approved, gated, denied = (
        [rule.glob for rule in rules if rule.names(name)]
        for rules in (rights.granted, rights.approved, rights.gated, rights.denied)
    )
    if None in granted or None in denied:
        return []
    gated = [glob for glob in gated if glob not in granted]
    free = granted if None in gated else granted + approved
    unasked = rights.default is not Action.ASK or (walled and name in (SHELL, *WRITES))
    if None not in gated and (not changes or None in approved or unasked):
        return [f"{name}({glob})" for glob in gated]
    spared = ["in the workdir" if name in WRITES and glob == "./*" else f"`{glob}`" for glob in free]
    spared += ["read-only commands"] if name == SHELL and None not in gated else []
    return [f"{name} (except {', '.join(spared)})" if spared else name]
