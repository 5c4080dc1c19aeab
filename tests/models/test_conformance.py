"""The same runs through every provider's real SDK, streamed."""

import asyncio
import itertools
import json
from dataclasses import replace

import pytest

from nightcrew.config.fields import parse
from nightcrew.config.settings import Model
from nightcrew.models.hosted import HostedClient
from nightcrew.models.request import ModelError, Reply, Request, ToolCall, ToolOutput, UserText
from tests.support.http import Response
from tests.support.model import KEY, Say, call, error
from tests.support.providers import PROVIDERS, Google, Mistral, settings_of

HELLO = Request("Be brief.", [UserText("Hi")], [], 100)


def only(*kinds):
    return pytest.mark.parametrize("api", kinds, indirect=True)


def but(*kinds):
    return only(*(kind for kind in PROVIDERS if kind not in kinds))


@pytest.fixture(params=PROVIDERS)
def api(request):
    with PROVIDERS[request.param][0]() as server:
        server.settings = settings_of(request.param, server)
        yield server


@pytest.fixture
def run(crew, api):
    crew.configure_model(**api.settings)
    return lambda: crew.json("run", "Go")


def ask(api, request=HELLO, on_text=None):
    return asyncio.run(HostedClient(parse(Model, api.settings), KEY, {}).ask(request, on_text))


def look(name):
    return call("read_file", path=name)


def test_a_reply_streams_without_its_thought(api):
    pieces = []
    api.says(Say("A reply in pieces.", thought="Hm."))
    reply = ask(api, on_text=pieces.append)
    assert reply.text == "".join(pieces) == "A reply in pieces."
    assert len(list(filter(None, pieces))) > 1
    assert (reply.usage.output_tokens, api.last.system.strip()) == (20, "Be brief.")


def test_a_run_outlasts_what_models_and_servers_do(api, run, crew):
    """Every call has one id; a call comes as text; a reply is empty; the answer is cut off."""
    for name in "abc":
        (crew.work / name).write_text(f"in {name}")
    api._ids = itertools.repeat(0)
    thought = "" if isinstance(api, Mistral) else "Hm."  # which has no `reasoning_content`
    thinking = Say(calls=look("a").calls + look("b").calls, thought=thought)
    written = '<tool_call>{"name": "read_file", "arguments": {"path": "c"}}</tool_call>'
    thought_of = replace(look("a"), thought=thought)
    api.says(thinking, written, thought_of, Say(""), Say("The first half, ", finish="length"), "and the second.")
    ended = run()
    assert (ended["error"], ended["output"], len(api.requests)) == (None, "The first half, and the second.", 6)
    assert [result[-4:] for result in api.last.results] == ["in a", "in b", "in c", "in a"]
    assert "empty" in api.requests[4].of("user")[-1]
    assert ended["usage"]["output_tokens"] == 6 * 20


def test_another_providers_calls_and_reasoning_are_accepted(api):
    made = ToolCall("functions.read_file:0" + "x" * 40, "read_file", {"path": "a"})
    parts = [("thinking", {"content": "Theirs.", "id": "reasoning_content", "provider_name": "openai-compatible"})]
    step = [Reply("", [made], native={"parts": parts, "origin": {}, "source": "other"}), ToolOutput(made, "in a")]
    assert ask(api, replace(HELLO, messages=[*HELLO.messages, *step, *step])).text == "Done."
    assert api.last.results == ["in a"] * 2
    assert b"Theirs" not in api.last.request.raw


@but("mistral")
def test_its_own_reasoning_is_accepted_at_once_after_the_prompt_changed(api):
    api.says(replace(look("a"), thought="Hm."), "Done.")
    reply = ask(api)
    messages = [UserText("Other words"), reply, ToolOutput(reply.calls[0], "in a")]
    assert (ask(api, Request("Be kind.", messages, [], 100)).text, len(api.requests)) == ("Done.", 2)
    marks = {"anthropic": '"signature"', "openai": "sealed", "google": Google.SIGNATURE}
    assert marks.get(api.settings["provider"], "") in api.last.request.raw.decode()


@pytest.mark.parametrize(
    ("api", "limit"),
    [("anthropic", 128_000), ("openai", 128_000), ("google", 65_536), ("mistral", 16_384)],
    indirect=["api"],
)
def test_the_output_limit_is_the_models_own(api, run, limit):
    run()
    assert api.last.output_limit == limit


@but("ollama")
def test_a_server_that_ignores_stream_is_asked_once(api):
    api.streams = False
    api.says(Say("Whole.", look("a").calls))
    reply = ask(api)
    assert (reply.text, reply.calls[0].args, len(api.requests)) == ("Whole.", {"path": "a"}, 1)
    assert reply.usage.output_tokens == 20


@pytest.mark.parametrize(
    ("step", "fault", "words"),
    [
        (Response(body={"error": {"message": "No worker is free."}}), "flaky", "No worker is free."),
        (Response(body={"error": {"message": "Slow down.", "code": 429}}), "rate_limit", "Slow down."),
        (Response(413, "<html>Entity Too Big</html>"), "too_long", "413"),
        (error(401, "Bad key."), "setup", "Bad key."),
    ],
)
def test_an_error_keeps_its_own_words(api, step, fault, words):
    api.says(step)
    with pytest.raises(ModelError, match=words) as raised:
        ask(api)
    assert (raised.value.fault, len(api.requests)) == (fault, 1)


def test_a_stream_that_breaks_off_is_no_answer(api):
    def broken(asked):
        whole = api._reply(asked, Say("Half of an answer."))
        lines = whole.body.splitlines(keepends=True)
        first = next(index for index, line in enumerate(lines) if "Half" in line)
        return replace(whole, body="".join(lines[: first + 1]) + "\n" * ("data" in lines[first]))

    api.says(broken)
    with pytest.raises(ModelError) as raised:
        ask(api)
    assert (raised.value.fault, raised.value.billed) == ("flaky", True)


@only("anthropic", "openai", "google")
def test_a_refusal_gives_the_providers_reason(api, run):
    api.says(Say("That would do harm.", finish="content_filter"))
    assert "refused to answer: That would do harm." in run()["error"]


@only("openai")
def test_commentary_is_no_part_of_the_answer(api, run):
    api.says("I will look.|", "I have looked.|Forty-two.")
    assert run()["output"] == "Forty-two."


@only("deepseek")
def test_a_server_that_wants_reasoning_under_any_name_gets_it(api, run, crew):
    crew.configure_model(**api.settings | {"name": "alias"})
    api.follows(look("a"), "Done.")
    assert run()["output"] == "Done."
    assert json.loads(api.last.request.raw)["messages"][-2]["reasoning_content"]


@only("openrouter")
def test_claude_behind_a_gateway_gets_its_thinking_back_only_while_the_prompt_is_the_same(api):
    def thinking(asked):
        signed = {"type": "reasoning.text", "text": "Hm.", "signature": "signed", "format": "anthropic-claude-v1"}
        whole = api._reply(asked, replace(look("a"), thought="Hm."))
        details = f'"reasoning_details": {json.dumps([signed])}'
        return replace(whole, body=whole.body.replace('"reasoning_content": "Hm."', details))

    api.settings["name"] = "anthropic/claude-sonnet-5.5"
    api.says(thinking, "Done.")
    reply = ask(api)
    later = replace(HELLO, messages=[*HELLO.messages, reply, ToolOutput(reply.calls[0], "in a")])
    ask(api, later), ask(api, replace(later, system="Be kind."))
    assert [b"signed" in asked.request.raw for asked in api.requests] == [False, True, False]
