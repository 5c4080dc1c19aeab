"""nightcrew's MCP server, through the official client."""

import asyncio
import json
import os
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from nightcrew.external.mcp_server import build_server
from nightcrew.server.mcp_tools import served_tools


def talk(server, *calls, **options):
    """The names of the server's tools, and the result of each call."""

    async def converse():
        async with Client(server, **options) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            results = []
            for name, arguments in calls:
                try:
                    results.append(await client.call_tool(name, arguments))
                except MCPError as error:
                    results.append(error)
            return names, results

    return asyncio.run(converse())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_command_serves_the_bus_as_peerbus_does(crew, mode):
    crew("bus", "drain", "--as", "bob")
    crew("bus", "send", "bob", "Hi", "--as", "ann")
    command = ["-m", "nightcrew", "--home", str(crew.path), "mcp", "--as", "bob"]
    names, (*results, unknown, invalid) = talk(
        StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ)),
        ("bus.drain", {}),
        ("bus.peers", {}),
        ("bus.send", {"to": "ann", "body": {"text": "Hello", "n": 1}}),
        ("bus.broadcast", {"body": {"message": "All"}}),
        ("bus.send", {"to": "nobody", "body": {"text": "Hello"}}),
        ("bus.send", {"to": "ann", "body": "Hello"}),
        mode=mode,
    )
    assert len(names) == 14
    drained, *others = shapes = [result.structured_content for result in results]
    assert shapes == [json.loads(result.content[0].text) for result in results]
    [message] = drained["messages"]
    assert message == {"id": message["id"], "from": "ann", "source": "peer-bus", "body": {"text": "Hi"}}
    assert others == [{"self": "bob", "peers": ["ann"]}, {"sent": True, "to": "ann"}, {"broadcast": True}]
    assert unknown.is_error and invalid.code == types.INVALID_PARAMS
    assert crew("bus", "drain", "--as", "ann").out == "bob: Hello\nbob: All\n"


def test_an_outside_agent_passes_the_hop_count_on(crew):
    crew.configure(limits={"bus_hops": 1}, bus={"name": "home"})
    crew("bus", "send", "home", "Echo")
    echo = [("bus.drain", {}), ("bus.send", {"to": "home", "body": {"text": "Echo"}})]
    _, results = talk(build_server(crew.home, served_tools(["bus"])), *echo, *echo)
    assert [result.is_error for result in results] == [False, False, False, True]


def test_jobs_count_as_agent_made(crew):
    crew.configure(limits={"agent_jobs": 1})
    crew("cron", "add", "--name", "mine", "--schedule", "@daily", "--prompt", "Go")
    job = {"schedule": "every 1h", "prompt": "Look"}
    _, (route, made, past_limit, listed, foreign, deleted) = talk(
        build_server(crew.home, served_tools(["cron"])),
        ("cron_create", job | {"output": "file:notes.md"}),
        ("cron_create", job | {"name": "theirs"}),
        ("cron_create", job),
        ("cron_list", {}),
        ("cron_delete", {"id": "mine"}),
        ("cron_delete", {"id": "theirs"}),
    )
    assert [each.is_error for each in (route, made, past_limit, foreign, deleted)] == [True, False, True, True, False]
    assert "limits.agent_jobs" in past_limit.content[0].text
    assert [each["name"] for each in listed.structured_content["jobs"]] == ["theirs", "mine"]
    assert [each["name"] for each in crew.json("cron", "list")] == ["mine"]


def test_a_subset_serves_one_namespace_and_nothing_else(crew):
    names, (_, found, other) = talk(
        build_server(crew.home, served_tools(["memory"]), memory="guest"),
        ("memory_write", {"text": "Likes tea."}),
        ("memory_read", {"query": "tea"}),
        ("cron_list", {}),
    )
    assert names == ["memory_read", "memory_write"]
    assert (found.content[0].text, other.code) == ("Likes tea.", types.INVALID_PARAMS)
    assert crew("memory", "show", "--namespace", "guest").out == "Likes tea.\n"
    assert crew("memory", "show").out == ""
    audited = [(row["tool"], row["outcome"], row["client_id"]) for row in crew.json("audit", "list")]
    assert audited[::2] == [("cron_list", "invalid", "mcp:nightcrew"), ("memory_write", "executed", "mcp:nightcrew")]


def test_a_remote_job_is_started_followed_and_kept_from_other_callers(crew):
    crew.configure(remote={"hosts": {"gpu": {"ssh_host": "unused", "ssh_binary": "/no/such/ssh"}}})
    server = build_server(crew.home, served_tools(["remote"]), name="ann")
    _, (refused, started) = talk(server, *(("remote_delegate_task", {"goal": "Go", "host": h}) for h in ("x", "gpu")))
    assert refused.is_error and refused.structured_content["error_code"] == "unknown_host"
    job = {"job_id": started.structured_content["job_id"]}
    crew("runs", "wait", job["job_id"])
    _, results = talk(server, *((f"remote_worker_{verb}", job) for verb in ("status", "result", "cancel")))
    assert [each.structured_content["error_code"] for each in results] == ["ssh_not_found"] * 3
    assert talk(build_server(crew.home, served_tools(["remote"]), name="bob"), ("remote_worker_result", job))[1][
        0
    ].is_error


def test_an_unknown_group_is_refused(crew):
    ran = crew("mcp", "--tools", "memroy")
    assert ran.code == 2 and "Did you mean 'memory'?" in ran.err
