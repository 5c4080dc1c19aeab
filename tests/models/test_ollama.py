"""A real Ollama, whose model counts a token for each byte and always says "Ok"."""

import shutil

import pytest

from tests.support import ollama as real
from tests.support.crew import absent


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    if not shutil.which("ollama"):
        absent("Ollama")
    with real.serving(tmp_path_factory.mktemp("ollama")) as server:
        server.create("tiny", real.WITH_TOOLS)
        server.create("narrow", real.WITH_TOOLS, num_ctx=4096)
        server.create("no-tools", real.PLAIN)
        yield server


@pytest.fixture
def run(crew, ollama):
    def run(name, prompt="Go", *options, **settings):
        crew.configure(models={"work": {"provider": "ollama", "name": name, "base_url": f"{ollama.url}/v1"} | settings})
        return crew.json("run", prompt, *options)

    return run


def test_the_default_window_is_raised_so_that_a_long_task_is_read_whole(run, ollama):
    ended = run("tiny", "a" * 4200)
    assert (ended["output"], ended["usage"]["cost_usd"]) == ("Ok", 0)
    assert ended["usage"]["input_tokens"] > 4200
    assert [each["context_length"] for each in ollama.api("ps")["models"] if each["name"] == "tiny:latest"] == [16384]


@pytest.mark.parametrize(("name", "settings"), [("narrow", {}), ("tiny", {"context_window": 4096})])
def test_a_chosen_window_is_respected_and_a_task_past_it_fails(run, name, settings):
    ended = run(name, "a" * 4200, "--tools", "none", **settings)
    assert (ended["status"], ended["reason"]) == ("failed", "model_error")
    assert "exceeds the context length" in ended["error"]


def test_a_model_without_tools_is_named_and_works_without_them(run):
    assert "--tools none" in run("no-tools")["error"]
    assert run("no-tools", "Go", "--tools", "none")["output"] == "Ok"


def test_a_missing_model_says_how_to_get_it(run):
    assert "ollama pull absent" in run("absent")["error"]
