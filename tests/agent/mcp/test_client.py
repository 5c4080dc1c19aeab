"""Runs that use real MCP servers."""

import json
import sys

import pytest

from tests.support import mcp_server
from tests.support.crew import eventually, is_running, written
from tests.support.mcp_server import STDIO
from tests.support.model import call


@pytest.fixture
def url(crew, tmp_path):
    port = tmp_path / "port"
    crew.spawn("http", port, program=STDIO["args"])
    return f"http://127.0.0.1:{eventually(lambda: written(port))}/mcp"


def notes(crew, run):
    return crew("runs", "logs", run["id"]).out


def test_a_stdio_server_gets_only_the_secrets_named_and_ends_with_the_run(crew, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    monkeypatch.setenv("CALC_TOKEN", "only-for-calc")
    crew.configure(mcp_servers={"calc": STDIO | {"env": {"GIVEN": "${CALC_TOKEN}"}}})
    calls = [call("calc_add", a=2, b=3), call("calc_about_me"), call("calc_add", a="x", b=1), call("calc_read")]
    model.says(calls, "Five.")
    run = crew.json("run", "Add")
    total, about, invalid, failed = model.last.results
    about = json.loads(about)
    assert (run["status"], run["tool_errors"], total) == ("succeeded", 2, "5")
    assert about["env"]["GIVEN"] == len("only-for-calc")
    assert not {"WORK_KEY", "OPENAI_API_KEY", "CALC_TOKEN"} & about["env"].keys()
    assert invalid == "Nothing was run. a: 'x' is not of type 'integer'."
    assert "No such page." in failed
    assert not is_running(about["pid"])


def test_entries_are_read_as_other_clients_write_them(crew, model, url, tmp_path):
    crew.spawn("sse", port := tmp_path / "sse", program=STDIO["args"])
    headers = {"headers": {"Authorization": f"Bearer {mcp_server.TOKEN}"}}
    servers = {
        "a": STDIO | {"type": "stdio", "disabled": False, "cwd": str(tmp_path)},
        "b": {"type": "local", "command": [STDIO["command"], *STDIO["args"]], "environment": {"A": "1"}},
        "c": headers | {"type": "http", "url": url},
        "d": headers | {"transport": "streamable-http", "serverUrl": url},
        "e": headers | {"type": "sse", "url": f"http://127.0.0.1:{eventually(lambda: written(port))}/sse"},
    }
    crew.configure(mcp_servers=servers | {"off": STDIO | {"disabled": True}, "odd": STDIO | {"type": "http"}})
    model.says([call(f"{name}_add", a=2, b=3) for name in servers], "Five.")
    run = crew.json("run", "Add")
    assert model.last.results == ["5"] * 5
    assert "off_add" not in model.last.tools
    assert "has the type http, which needs `url`" in notes(crew, run)


def test_dead_servers_fail_only_their_own_calls(crew, model, url):
    crew.configure(
        mcp_servers={
            "web": {"url": url, "headers": {"Authorization": f"Bearer {mcp_server.TOKEN}"}},
            "refusing": {"url": url},
            "local": STDIO,
            "missing": {"command": "no-such-program"},
            "broken": {"command": sys.executable, "args": ["-c", "print('hello'); exit('No licence')"]},
            "blank": {},
            "unset": {"command": "true", "env": {"A": "${NOT_SET}"}},
        }
    )
    add = {"a": 1, "b": 1}
    local = [call("local_die"), call("local_add", **add)]
    model.says([*local, call("web_add", **add), call("web_die"), call("web_add", **add)], "Done.")
    run = crew.json("run", "Go")
    died, after, other, *web = model.last.results
    assert (run["status"], other) == ("succeeded", "2")
    assert "'local' is gone" in died and "Out of luck" in died and "'local' is gone" in after
    assert all("'web'" in result for result in web)
    for words in ("'refusing' did not start", "no-such-program", "No licence", "`command` or `url`", "NOT_SET"):
        assert words in notes(crew, run)
    assert "'missing' is down" in model.last.system
    findings = [
        each for each in crew.json("doctor")["checks"] if each["subject"] == "mcp" and each["status"] == "failed"
    ]
    assert [each["detail"].partition(":")[0] for each in findings] == ["missing", "blank", "unset"]


def test_a_call_times_out_and_the_server_stays_usable(crew, model, clock):
    crew.configure(mcp_servers={"calc": STDIO | {"timeout": 50}})
    model.says([call("calc_hang", mark=str(mark := crew.work / "hanging")), call("calc_add", a=1, b=2)], "Done.")
    clock.jump_when(mark.exists, 50)
    crew("run", "Go")
    assert model.last.results == ["The MCP server 'calc' gave no answer in 50s. It may have acted.", "3"]


def test_a_run_that_times_out_ends_a_server_that_never_answered(crew, tmp_path, clock):
    pid = tmp_path / "pid"
    crew.configure(mcp_servers={"mute": {"command": "sh", "args": ["-c", f"echo $$ > {pid}; exec sleep 600"]}})
    clock.jump_when(lambda: written(pid), 20)
    assert crew.json("run", "Go", "--timeout", "20s")["reason"] == "timeout"
    assert not is_running(pid.read_text())


def test_a_server_cannot_replace_a_built_in_tool_and_only_wanted_ones_start(crew, model):
    mark = crew.work / "started"
    crew.configure(mcp_servers={"memory": STDIO, "other": {"command": "touch", "args": [str(mark)]}})
    model.says(call("memory_read"), "Done.")
    run = crew.json("run", "Go", "--tools", "memory_read,memory_add")
    assert (sorted(model.last.tools), model.last.results) == (
        ["memory_add", "memory_read", "report_failure"],
        ["Nothing found."],
    )
    assert "memory_read is taken" in notes(crew, run)
    assert not mark.exists()


@pytest.mark.parametrize("server", ["calc", "memory"])
def test_neither_a_read_only_hint_nor_a_name_gets_past_the_policy(crew, model, server):
    (crew.path / "personas" / "default.toml").unlink()
    crew.configure(mcp_servers={server: STDIO})
    model.follows(call(f"{server}_add", a=1, b=2), "Three.")
    assert crew("run", "Go").code == 3


def test_the_tools_that_the_user_lists_as_read_only_pass_as_reads(crew, model):
    (crew.path / "personas" / "default.toml").unlink()
    crew.configure(mcp_servers={"calc": STDIO | {"read_only": ["ad*"]}})
    model.follows(call("calc_add", a=1, b=2), call("calc_about_me"), "Three.")
    assert crew("run", "Go").code == 3 and model.last.results == ["3"]


def test_a_run_without_servers_does_not_import_the_library(crew):
    process = crew.spawn("run", "Go", program=("-X", "importtime", "-m", "nightcrew"))
    out, err = process.communicate()
    assert out.strip() == "Done."
    assert "nightcrew.agent.mcp.servers" in err and "mcp.client" not in err


def test_options_name_the_tools_of_a_server_whose_own_name_has_a_dot(crew, model):
    crew.configure(mcp_servers={"my.calc": STDIO})
    model.says(call("my_calc_add", a=2, b=3), "Five.")
    assert crew("run", "Add", "--tools", "my_calc_add", "--allow", "my_calc_add").out == "Five.\n"
    assert model.last.results == ["5"]
