"""The daemon's /v1 and /mcp, through the official clients."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection

import httpx2
import openai
import pytest
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

from nightcrew.budget.ledger import ledger
from nightcrew.memory.store import Memory
from tests.server.conftest import serving, web
from tests.support.crew import eventually
from tests.support.model import KEY, Say, call, error

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}}}


@pytest.fixture
def api(crew):
    with serving(crew, web(crew.home)) as client:
        yield client


@pytest.fixture
def token(crew):
    return crew.json("agent", "token", "laptop")["token"]


@pytest.fixture
def client(crew, api, token):
    with openai.OpenAI(base_url=f"{crew.home.url}/v1", api_key=token, max_retries=0) as made:
        yield made


def charges(crew):
    return crew.home.db.rows(ledger.select())


def test_a_completion_is_answered_and_charged(crew, client, model):
    assert [each.id for each in client.models.list()] == ["default", "work"]
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HELLO]
    done = client.chat.completions.create(model="work", messages=messages, max_tokens=300)
    assert (done.choices[0].message.content, done.choices[0].finish_reason) == ("Done.", "stop")
    assert (model.last.system, model.last.prompt) == ("Be brief.", "Hello")
    assert 300 in (model.last.get("max_tokens"), model.last.get("max_completion_tokens"))
    [charge] = charges(crew)
    assert (charge["persona"], charge["cost"]) == ("default", done.usage.prompt_tokens * 3000 + 20 * 15000)


@pytest.mark.parametrize("streamed", [False, True])
def test_tool_calls_go_both_ways(client, model, streamed):
    def ask(messages):
        if not streamed:
            return client.chat.completions.create(model="default", messages=messages, tools=[WEATHER])
        options = {"tools": [WEATHER], "stream_options": {"include_usage": True}}
        with client.chat.completions.stream(model="default", messages=messages, **options) as stream:
            return stream.get_final_completion()

    model.says([call("weather", city="Tromsø"), call("weather", city="Oslo")], "Cold in both, as ever.")
    first = ask(HELLO).choices[0]
    calls = first.message.tool_calls
    assert first.finish_reason == "tool_calls"
    assert [json.loads(each.function.arguments)["city"] for each in calls] == ["Tromsø", "Oslo"]
    results = [{"role": "tool", "tool_call_id": each.id, "content": "-3"} for each in calls]
    last = ask([*HELLO, first.message.model_dump(), *results])
    assert (last.choices[0].message.content, last.usage.completion_tokens) == ("Cold in both, as ever.", 20)
    assert (model.last.results, model.last.tools) == (["-3", "-3"], ["weather"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_hard_cap_refuses_before_the_model_is_asked(crew, client, model, stream):
    crew.configure(budget={"daily_usd": 0.0001})
    with pytest.raises(openai.APIStatusError) as refused:
        client.chat.completions.create(model="work", messages=HELLO, stream=stream)
    assert (refused.value.status_code, refused.value.code, model.requests) == (402, "budget_exceeded", [])


def test_a_token_may_be_tied_to_a_persona(crew, client):
    tied = crew.json("agent", "token", "laptop", "--persona", "read-only")["token"]
    client.with_options(api_key=tied).chat.completions.create(model="work", messages=HELLO)
    assert [charge["persona"] for charge in charges(crew)] == ["read-only"]


def test_a_caller_that_hangs_up_is_charged_the_worst_case(crew, api, token, model):
    model.says(Say("Late.", delay=600))
    with closing(HTTPConnection(api.base_url.host, api.base_url.port)) as caller:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        caller.request("POST", "/v1/chat/completions", json.dumps({"model": "work", "messages": HELLO}), headers)
        eventually(lambda: model.requests)
    assert eventually(lambda: charges(crew))[0]["estimated"]


def test_a_providers_fault_is_passed_on_after_the_fallbacks(crew, client, model):
    crew.configure(models={"work": crew.model, "spare": crew.model}, fallback_models=["spare"])
    model.says(error(503), "From the spare.", error(429, retry_after="7"), error(401, f"Bad key {KEY}"))
    assert client.chat.completions.create(model="work", messages=HELLO).choices[0].message.content == "From the spare."
    with pytest.raises(openai.RateLimitError) as limited:
        client.chat.completions.create(model="work", messages=HELLO)
    assert limited.value.response.headers["retry-after"] == "7"
    with pytest.raises(openai.APIStatusError) as unusable:
        client.chat.completions.create(model="work", messages=HELLO)
    assert (unusable.value.status_code, KEY in str(unusable.value)) == (424, False)
    assert [charge["model"] for charge in charges(crew)] == ["spare"]


def test_a_bad_request_is_told_its_cause(api, model):
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    for body, status, cause in [
        ({"model": "openai:unconfigured", "messages": HELLO}, 404, "Unknown model"),
        ({"model": "work", "messages": []}, 400, "messages"),
        ({"model": "work", "messages": HELLO, "n": 2}, 400, "n:"),
        ({"model": "work", "messages": picture}, 400, "Only text"),
        ({"model": "work", "messages": [{"role": "tool", "tool_call_id": "x"}]}, 400, "no earlier call"),
        ([], 400, "The body"),
    ]:
        response = api.post("/v1/chat/completions", json=body)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), response.text
    assert not model.requests


def test_a_narrow_token_opens_nothing_else_and_can_be_revoked(crew, api, token):
    def status(path):
        return api.get(path, headers={"Authorization": f"Bearer {token}"}).status_code

    assert [status(path) for path in ("/v1/models", "/api/runs", "/api/agent/approvals")] == [200, 401, 401]
    assert not any(token.encode() in file.read_bytes() for file in crew.path.glob("nightcrew.db*"))
    assert crew("agent", "token", "laptop", "--revoke").code == 0
    assert status("/v1/models") == 401
    assert api.post("/mcp", json={}, headers={"Authorization": ""}).status_code == 401


def test_mcp_gives_a_narrow_token_its_own_memory_alone(crew, api, token):
    async def write(authorization, text):
        async with (
            httpx2.AsyncClient(headers={"Authorization": authorization}, timeout=60, trust_env=False) as http,
            streamable_http_client(f"{crew.home.url}/mcp", http_client=http) as streams,
            ClientSession(*streams[:2]) as session,
        ):
            await session.initialize()
            await session.call_tool("memory_write", {"text": text})
            return {tool.name for tool in (await session.list_tools()).tools}

    assert asyncio.run(write(f"Bearer {token}", "Mine.")) == {"memory_read", "memory_write"}
    assert {"cron_create", "bus.send"} < asyncio.run(write(api.headers["Authorization"], "Ours."))
    assert [Memory(crew.home, name).read() for name in ("private:laptop", "default")] == ["Mine.\n", "Ours.\n"]


def test_restart_over_http(crew, api, shop):
    assert api.post("/api/agents/hermes/restart").json()["error"]["code"] == "agent.unknown"
    shop.tool("systemctl", "true")
    shop.install_hermes()
    done = api.post("/api/agents/hermes/restart").json()
    assert (done["agent_id"], done["status"], done["unit"].endswith("hermes.service")) == ("hermes", "restarted", True)
