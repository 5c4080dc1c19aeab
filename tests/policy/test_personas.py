import pytest

from nightcrew.policy.rules import TOOLS
from nightcrew.runs.feature import toolbox
from nightcrew.runs.origins import Person
from nightcrew.runs.spec import RunSpec

HAL0 = """[persona]
id = "ops"
colour = "red"
[persona.prompt]
system = "You look after servers."
[persona.tools]
allowed = "files.*"
[persona.model]
preferred_upstream = "hal0"
preferred_model = "hal0/agent"
[persona.approval]
auto_approve = ["memory.read.*", "slot.read.*"]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_hal0_persona_loads_and_reaches_an_open_conversation(crew, model, encoding):
    (crew.path / "personas" / "ops.toml").write_text(HAL0, encoding, newline="\r\n")
    run = crew.json("run", "Hello")
    assert "slot.read.*" in crew("personas", "activate", "ops").err
    assert crew.json("runs", "reply", run["id"], "Again")["persona"] == "ops"
    assert "look after servers" in model.last.system
    assert model.last.tools == ["read_file", "write_file", "edit_file", "report_failure", "attach_file"]


@pytest.mark.parametrize("line", ["denny = []", 'deny = ["shell_exec(rm"]', "deny = [", 'default_policy = "auto"'])
def test_a_broken_file_names_its_line_and_nothing_runs(crew, model, line):
    (crew.path / "personas" / "default.toml").write_text(f'[persona]\nid = "default"\n[persona.approval]\n{line}\n')
    ran = crew("run", "Hello")
    assert ran.code == 2 and "default.toml:4" in ran.err and not model.requests


def test_show_prints_a_template(crew):
    template = crew("personas", "show", "read-only").out
    (crew.path / "personas" / "mine.toml").write_text(template.replace('"read-only"', '"mine"'))
    found = {p["id"]: (p["active"], p["error"]) for p in crew.json("personas", "list")}
    assert found == {
        name: (name == "default", None) for name in ("autonomous", "builder", "default", "mine", "read-only")
    }


@pytest.mark.parametrize(
    ("lines", "code", "said"),
    [
        ('[persona.approval]\ndeny = ["shel_exec(rm *)"]', 2, "Did you mean 'shell_exec'?"),
        ('[persona.approval]\nrequire_approval = ["Write_File"]', 2, "Did you mean 'write_file'?"),
        ('[persona.approval]\ndeny = ["Bash(rm *)"]', 0, "has no effect"),
        ('[persona.approval]\nauto_approve = ["shel_exec"]', 0, "has no effect"),
        ('[persona.tools]\nallowed = ["shell_exec(ls *)"]', 2, "would allow the whole tool"),
    ],
)
def test_a_rule_that_would_not_do_what_it_says_is_named(crew, lines, code, said):
    (crew.path / "personas" / "ops.toml").write_text(f'[persona]\nid = "ops"\n{lines}\n')
    ran = crew("run", "Go", "--persona", "ops")
    assert (ran.code, "ops.toml:4" in ran.err, said in ran.err) == (code, True, True)


def test_rules_may_name_every_real_tool_whether_or_not_it_is_offered(crew, persona):
    assert set(toolbox(crew.home, RunSpec(origin=Person()))) <= set(TOOLS)
    crew.configure(mcp_servers={"wiki": {"command": "true"}})
    persona(deny=["remote_*", "bus_send", "wiki_delete", "wi*", "*_delete_*", "agent_fetch"])
    assert crew.json("personas", "show")["warnings"] == []
