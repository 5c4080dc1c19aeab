"""Personas: TOML files that pair a prompt with rights, memory, a model and a budget."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from nightcrew.config.fields import InvalidError, Strict, may_be_thousands, parse
from nightcrew.config.settings import Budget, Hosts, Names
from nightcrew.errors import UsageError, unknown
from nightcrew.home import Home
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.policy.rules import TOOLS, Rule, read_rules
from nightcrew.runs import plugins
from nightcrew.runs.spec import ALWAYS_OFFERED, RunSpec
from nightcrew.runs.tools import mcp_tool_name
from nightcrew.text import read_text, replace_file, unseen_fault

DEFAULT = "default"
_BUILT_IN = Path(__file__).with_name("built_in")


def _readable(texts: list[str]) -> list[str]:
    if pasted := next((text for text in texts if "\xa0" in text), None):  # it looks right, and would match nothing
        raise ValueError(f"'{pasted}' holds a no-break space: type a plain one in its place.")
    try:
        read_rules(texts)
    except UsageError as error:
        raise ValueError(error) from None
    return texts


Rules = Annotated[Names, AfterValidator(_readable)]


def _whole_tools(texts: list[str]) -> list[str]:
    for rule in read_rules(texts):
        if rule.glob:
            raise ValueError(f"'{rule.text}' would allow the whole tool. Put patterns under [persona.approval]")
    return texts


class Prompt(Strict):
    system: str = ""


class Tools(Strict):
    allowed: Annotated[Rules, AfterValidator(_whole_tools)] = ["*"]


class Memory(Strict):
    namespace: str = ""


class Model(Strict):
    preferred_model: str = ""
    preferred_upstream: str = ""  # hal0's; the model's own settings say where it is served


class Approval(Strict):
    default_policy: Literal["ask", "auto-approve", "never", "contained"] = "ask"
    auto_approve: Rules = []
    require_approval: Rules = []
    deny: Rules = []


class Walls(Strict):
    read: Names = []
    write: Names = []
    hosts: Hosts = []


class Persona(Strict):
    id: str
    display_name: str = ""
    summary: str = ""
    prompt: Prompt = Field(default_factory=Prompt)
    tools: Tools = Field(default_factory=Tools)
    memory: Memory = Field(default_factory=Memory)
    model: Model = Field(default_factory=Model)
    approval: Approval = Field(default_factory=Approval)
    walls: Walls = Field(default_factory=Walls)
    budget: Budget = Field(default_factory=Budget)

    @property
    def contained(self) -> bool:
        return self.approval.default_policy == "contained"

    def has_tool(self, name: str) -> bool:
        return name in ALWAYS_OFFERED or any(Rule.of(text).names(name) for text in self.tools.allowed)


class _File(Strict):
    persona: Persona


_KEYS = [
    key
    for table in (_File, Persona, Prompt, Tools, Memory, Model, Approval, Walls, Budget)
    for key in table.model_fields
]


def ids(home: Home) -> list[str]:
    files = [*_BUILT_IN.glob("*.toml"), *(home.path / "personas").glob("[!.]*.toml")]
    return sorted({file.stem for file in files})


def path_of(home: Home, persona_id: str) -> Path:
    """Where the user's own file is, or would be. A built-in persona has none until one is saved there."""
    if not re.fullmatch(r"\w[\w .-]{0,99}", persona_id):
        raise unknown("persona", persona_id, ids(home))
    return home.path / "personas" / f"{persona_id}.toml"


def text_of(home: Home, persona_id: str) -> str:
    """The persona's TOML, with its comments."""
    path = path_of(home, persona_id)
    if path.exists() or path.is_symlink():
        return read_text(path)
    if not (built_in := _BUILT_IN / path.name).exists():
        raise unknown("persona", persona_id, ids(home))
    return built_in.read_text()


def load(home: Home, persona_id: str) -> Persona:
    """Raises NotFoundError, or UsageError with the file and the line."""
    return examine(home, persona_id)[0]


def examine(home: Home, persona_id: str) -> tuple[Persona, list[str]]:
    """The persona, and a warning for each thing in its file that has no effect."""
    path, text = path_of(home, persona_id), text_of(home, persona_id)
    document, warnings = _read_toml(path, text), []
    while True:
        try:
            persona = parse(_File, document).persona
            break
        except InvalidError as error:
            place = f"{path}:{_line_of(text, error.path)}"
            if not _drop_foreign_key(document, error):
                raise UsageError(f"{place}: {error}") from None
            warnings.append(f"{place}: The key '{error.path[-1]}' is unknown, and is ignored.")
    if persona.id != persona_id:
        place = f"{path}:{_line_of(text, ('persona', 'id'))}"
        raise UsageError(
            f"{place}: The id is '{persona.id}', but the file is named '{persona_id}'. Make them the same."
        )
    limits = [*persona.approval.require_approval, *persona.approval.deny]
    for written in (*persona.tools.allowed, *persona.approval.auto_approve, *limits):
        if _names_a_tool(home, rule := Rule.of(written)):
            continue
        line = text.count("\n", 0, max(text.find(written), 0)) + 1
        problem = f"{path}:{line}: The rule '{rule.text}' names no tool of nightcrew"
        meant = get_close_matches(rule.tools[0].lower(), TOOLS, cutoff=0.8)
        if meant and written in limits and not rule.foreign:  # a limit with no effect would widen the rights
            raise UsageError(f"{problem}. Did you mean '{meant[0]}'?")
        warnings.append(f"{problem}, and has no effect.")
    return persona, warnings


def _names_a_tool(home: Home, rule: Rule) -> bool:
    """The tools of MCP servers and of other agents are known only by how they start."""
    families = ("agent_", *map(mcp_tool_name, home.config.mcp_servers))
    guessed = rule.tools[0].startswith((*families, "*"))
    return guessed or rule.names(*TOOLS, *plugins.INSTALLED.names(), *plugins.registered, *families)


def _read_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=lambda typed: typed if may_be_thousands(typed) else float(typed))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        problem, _, place = str(error).partition(" (at ")
        line = found[1] if (found := re.match(r"line (\d+)", place)) else len(text.splitlines())
        raise UsageError(f"{path}:{line}: This is not valid TOML: {problem}.{unseen_fault(text)}") from None


def _drop_foreign_key(document: dict[str, Any], error: InvalidError) -> bool:
    """hal0 ignores unknown keys. So do we, but for one that may be a misspelt or misplaced limit."""
    *tables, key = error.path
    if not error.problem.startswith("Unknown key") or {"tools", "approval", "walls", "budget"} & set(tables):
        return False
    if get_close_matches(str(key).lower(), _KEYS, cutoff=0.75):
        return False
    for table in tables:
        document = document[str(table)]
    del document[str(key)]
    return True


def _line_of(text: str, path: tuple[str | int, ...]) -> int:
    """TOML parsers keep no lines, so look for each key of the path after the one before it."""
    at = 0
    for key in path:
        pattern = rf"(?m)(?:^|[.\[{{,])[ \t\"']*({re.escape(str(key))})[ \t\"']*[=.\]]"
        if found := re.compile(pattern).search(text, at):
            at = found.end(1)
    return text.count("\n", 0, at) + 1


def active_id(home: Home) -> str:
    path = home.path / "personas" / "active.txt"
    return (read_text(path).strip() if path.exists() else "") or DEFAULT


def activate(home: Home, persona_id: str) -> str:
    """Make it the persona of runs that name none, and return the one that was."""
    refuse_inside_a_run("activate a persona")
    load(home, persona_id)
    previous = active_id(home)
    replace_file(home.path / "personas" / "active.txt", f"{persona_id}\n")
    return previous


def describe(home: Home, persona_id: str) -> dict[str, Any]:
    """The persona's JSON. A broken one has an `error`."""
    path = path_of(home, persona_id)
    entry = {"id": persona_id, "display_name": persona_id, "summary": "", "active": persona_id == active_id(home)}
    entry |= {"path": str(path) if path.exists() else None, "warnings": [], "error": None}
    try:
        persona, warnings = examine(home, persona_id)
    except UsageError as error:
        return entry | {"error": str(error)}
    return entry | persona.model_dump() | {"display_name": persona.display_name or persona_id, "warnings": warnings}


def of(home: Home, spec: RunSpec) -> Persona:
    """The persona that an admitted spec carries, or else the one that it would get."""
    if spec.persona_copy:
        return Persona.model_validate(spec.persona_copy.settings)
    return load(home, spec.persona or active_id(home))
