"""Each provider's real SDK against a stand-in for its API."""

import asyncio
import itertools
import json
import socket

import pytest

from nightcrew.config.fields import parse
from nightcrew.config.settings import Model
from nightcrew.models import catalog
from nightcrew.models.hosted import HostedClient, _as_it_is_served
from nightcrew.models.request import ModelError, Request, UserText
from nightcrew.runs.entries import Usage
from tests.support.http import Response, Server
from tests.support.model import KEY, Say, call, error
from tests.support.providers import Anthropic


class Api(Server):
    """Each reply is a list of events, and goes only to a request for a stream."""

    def __init__(self, *replies):
        super().__init__()
        self.replies, self.bodies = replies, []

    def handle(self, request):
        self.bodies.append(request.json)
        if not (request.json.get("stream") or "streamGenerateContent" in request.path):
            return error(400, "This stand-in only streams.")
        events = self.replies[len(self.bodies) - 1]
        named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
        body = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, events, strict=True))
        return Response(body=body, headers={"Content-Type": "text/event-stream"})


def anthropic_message(stop, *content, **counted):
    usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_input_tokens": 1000}
    return Anthropic.events(
        {"model": "claude-sonnet-4-6", "content": content, "stop_reason": stop, "usage": usage | counted}
    )


def test_anthropic_caches_gets_its_signed_thinking_back_and_is_priced(crew):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "shell_exec", "input": {"command": "echo hi"}}
    with Api(
        anthropic_message("tool_use", thinking, use), anthropic_message("end_turn", {"type": "text", "text": "Ok"})
    ) as api:
        crew.configure(models={"work": {"provider": "anthropic", "name": "claude-sonnet-4-6", "base_url": api.url}})
        run = crew.json("run", "Go")
    assert (run["output"], run["usage"]) == ("Ok", {"input_tokens": 2200, "output_tokens": 20, "cost_usd": 0.0015})
    assert "cache_control" in json.dumps(api.bodies[0])
    assert api.bodies[1]["messages"][1]["content"][0] == thinking
    assert api.bodies[1]["messages"][2]["content"][0]["tool_use_id"] == "toolu_1"


@pytest.mark.parametrize("price", [None, {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}])
def test_a_cache_write_for_an_hour_has_its_own_price(crew, price):
    kept = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    said = {"type": "text", "text": "Ok"}
    message = anthropic_message("end_turn", said, cache_creation_input_tokens=3000, cache_creation=kept)
    with Api(message) as api:
        work = {"provider": "anthropic", "name": "claude-sonnet-4-6", "base_url": api.url, "settings": {"cache": "1h"}}
        crew.configure(models={"work": work | ({"price": price} if price else {})})
        assert crew.json("run", "Go")["usage"]["cost_usd"] == (750 + 1000 * 3.75 + 2000 * 6) / 1e6
    assert (
        HostedClient(catalog.settings(crew.home, "work"), KEY, {}).cost(Usage(1000, cache_write_tokens=1000))
        == 1000 * 6000
    )


@pytest.mark.parametrize(("reported", "cost"), [({"cost": 0.0123}, 12_300_000), ({"cost": 0}, 0), ({}, 20_000)])
def test_openrouters_own_figure_is_the_cost(model, reported, cost):
    model.says(Say("Ok", usage=reported))
    settings = {"provider": "openrouter", "name": "anthropic/claude-sonnet-5.5", "base_url": f"{model.url}/v1"}
    client = HostedClient(parse(Model, settings | {"price": {"input": 0, "output": 1}}), KEY, {})
    assert asyncio.run(client.ask(Request("", [UserText("Go")], [], 100))).usage.cost == cost


@pytest.mark.parametrize(
    ("host", "cost"),
    [("localhost", 0), ("[::1]", 0), ("192.168.1.5", 0), ("gpu", 0), ("gpu.local", 0), ("ollama.example.com", None)],
)
def test_ollama_is_free_only_at_a_private_address(host, cost):
    client = HostedClient(
        parse(Model, {"provider": "ollama", "name": "q"}), None, {"OLLAMA_BASE_URL": f"http://{host}/v1"}
    )
    assert client.cost(Usage(1000, 1000)) == cost


@pytest.mark.parametrize(
    ("provider", "name"),
    [("openai", "gpt-4.1"), ("openrouter", "anthropic/claude-sonnet-5.5"), ("ollama", "llama3.2")],
)
def test_the_chat_completions_family(crew, model, provider, name):
    crew.configure_model(provider=provider, name=name, price=None)
    model.says(call("shell_exec", command="echo hi"), "Ok")
    run = crew.json("run", "Go")
    assert (run["error"], run["output"], model.last.results) == (None, "Ok", ["hi"])
    assert (run["usage"]["cost_usd"] > 0) == (provider != "ollama")


@pytest.mark.parametrize("provider", catalog.DEFAULTS)
def test_a_key_in_the_environment_picks_a_model_whose_price_is_known(crew, monkeypatch, provider):
    crew.configure(model=None)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "a-key-that-is-never-sent")
    settings = catalog.settings(crew.home, catalog.default_name(crew.home))
    assert settings.provider == provider
    assert HostedClient(settings, "key", {}).cost(Usage(1000, 1000)) > 0


@pytest.mark.parametrize("provider", ["openai-compatible", "openai", "openrouter", "ollama"])
def test_a_reply_streams_and_one_that_breaks_off_is_no_answer(crew, model, provider):
    async def ask():
        client = HostedClient(parse(Model, crew.model | {"provider": provider, "name": "any/model"}), KEY, {})
        return await client.ask(Request("", [UserText("Hi")], [], 100), pieces.append)

    pieces = []
    model.says("A reply in several pieces.")
    assert asyncio.run(ask()).text == "".join(pieces) == "A reply in several pieces."
    assert len(pieces) > 2
    chunk = {
        "id": "1",
        "created": 1,
        "model": "m",
        "provider": "Scripted",
        "object": "chat.completion.chunk",
        "choices": [{"index": 0, "delta": {"content": "Half"}}],
    }
    model.says(Response(body=f"data: {json.dumps(chunk)}\n\n", headers={"Content-Type": "text/event-stream"}))
    with pytest.raises(ModelError, match="ended without"):
        asyncio.run(ask())


def test_a_host_that_drops_packets_is_unreachable_and_so_worth_waiting_for():
    async def fault_of(provider, url):
        client = HostedClient(parse(Model, {"provider": provider, "name": "any", "base_url": url}), KEY, {})
        with pytest.raises(ModelError, match="The connection to") as raised:
            await client.ask(Request("", [UserText("Hi")], [], 100))
        return raised.value.fault

    async def faults(url):
        return await asyncio.gather(*(fault_of(each, url) for each in ("anthropic", "google", "openai-compatible")))

    # Once a listener's queue is full, the kernel ignores whoever else knocks.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, socket.create_connection(deaf.getsockname()):
        assert asyncio.run(faults(f"http://127.0.0.1:{deaf.getsockname()[1]}")) == ["unreachable"] * 3


def test_a_gateway_that_cannot_reach_the_provider_is_worth_waiting_for(crew, model):
    async def ask():
        await HostedClient(parse(Model, crew.model), KEY, {}).ask(Request("", [UserText("Hi")], [], 100))

    model.says(error(502))
    with pytest.raises(ModelError) as raised:
        asyncio.run(ask())
    assert (raised.value.fault, raised.value.billed) == ("unreachable", False)


def test_calls_that_share_an_id_each_get_their_result(crew, model):
    model._ids = itertools.repeat(0)
    model.says([call("shell_exec", command=f"echo {word}") for word in "abc"], "Ok")
    assert (crew.json("run", "Go")["output"], model.last.results) == ("Ok", ["a", "b", "c"])


def test_a_stream_of_googles_that_ends_early_is_no_answer(model):
    async def ask():
        client = HostedClient(parse(Model, {"provider": "google", "name": "any", "base_url": model.url}), KEY, {})
        await client.ask(Request("", [UserText("Hi")], [], 100), print)

    chunk = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Half"}]}}]}
    model.handle = lambda _: Response(body=f"data: {json.dumps(chunk)}\n\n")
    with pytest.raises(ModelError, match="broke off"):
        asyncio.run(ask())


@pytest.mark.parametrize(
    ("url", "provider"), [("https://openrouter.ai/api/v1", "openrouter"), ("http://gpu:11434/v1", "ollama")]
)
def test_a_known_server_that_is_set_up_as_compatible_is_treated_as_what_it_is(url, provider):
    assert _as_it_is_served(parse(Model, {"name": "any/model", "base_url": url})).provider == provider
