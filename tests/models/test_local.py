import asyncio
import shutil
from contextlib import aclosing
from pathlib import Path

import psutil
import pytest

from nightcrew.models import catalog
from nightcrew.models.local import download, engine_of, parse_reply
from nightcrew.models.local_prompt import Prompter
from nightcrew.models.local_weights import WEIGHTS
from nightcrew.models.request import ModelError, Reply, Request, ToolCall, ToolOutput, ToolSchema, UserText
from nightcrew.text import replace_file
from tests.support.crew import absent
from tests.support.model import call

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def smallest():
    try:
        return Path(download(SMALLEST))
    except ModelError:
        absent(SMALLEST)


@pytest.fixture
def local(crew, smallest, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    # The engine's threads spin while they wait for each other, which beside other tests takes minutes.
    monkeypatch.setenv("RAYON_NUM_THREADS", "1")
    monkeypatch.setenv("CANDLE_NUM_THREADS", "1")
    crew.configure(models={"work": {"provider": "local", "name": SMALLEST, "max_output_tokens": 100}})
    engine_of.cache_clear()
    yield (engine := engine_of(SMALLEST))
    kill(engine)


def pid_of(engine):
    return int((engine.kept / "pid").read_text())


def kill(engine):
    (process := psutil.Process(pid_of(engine))).kill()
    process.wait(60)


def continued(engine, prompt, **options):
    async def read():
        events = engine.generate(prompt=prompt, temperature=0, **options)
        return "".join([event.get("text", "") async for event in events])

    return asyncio.run(read())


def test_a_real_model_answers_for_nothing_and_is_quantised_only_once(crew, local):
    usage = crew.json("run", "Say hello.", "--tools", "none")["usage"]  # what it says changes with the time of day
    assert (usage["output_tokens"] > 0, usage["cost_usd"]) == (True, 0)

    kill(local)
    written = (local.kept / WEIGHTS).stat().st_mtime_ns
    assert "Paris" in continued(local, "Germany: Berlin\nItaly: Rome\nFrance:", max_tokens=5)
    assert (local.kept / WEIGHTS).stat().st_mtime_ns == written


def test_the_grammar_holds_a_call_to_its_schema(local):
    tools = [ToolSchema("paint", "", {"properties": {"colour": {"enum": ["red"]}}, "required": ["colour"]})]
    wrong = 'Thought: Paint it.\n<tool_call>\n{"name": "draw", "arguments": {"shade": 3}}\n</tool_call>\n'
    grammar = local.prompter.grammar(Request("", [UserText("Go")], tools, 60))
    [made] = parse_reply(continued(local, wrong * 4, grammar=grammar, grammar_type="lark", max_tokens=60))[1]
    assert (made.name, made.args) == ("paint", {"colour": "red"})


def test_commands_share_one_process_which_has_no_keys_and_outlasts_a_reply_that_nobody_wants(crew, local, tmp_path):
    elsewhere = {"HF_ASSETS_CACHE": str(tmp_path / "assets"), "SOME_API_KEY": "secret"}
    crew.spawn("run", "Say hello.", "--tools", "none", env=elsewhere).wait()
    first = psutil.Process(pid_of(local))
    assert "SOME_API_KEY" not in first.environ()

    async def leave_early():
        async with aclosing(local.generate(prompt="a a a", grammar="(a ){90000}", grammar_type="regex")) as events:
            return [await anext(events) for _ in range(3)]

    assert asyncio.run(leave_early())[1]["text"].startswith("a")
    assert continued(local, "a a a", grammar="one two", grammar_type="regex") == "one two"
    assert pid_of(local) == first.pid


def test_a_first_call_cannot_replace_a_file_unseen(smallest):
    tools = [ToolSchema(name, "", {}) for name in ("read_file", "write_file")]
    looked = [UserText("Go"), Reply("", [read := ToolCall("1", "read_file", {})]), ToolOutput(read, "text")]
    assert "write_file" not in Prompter(smallest).grammar(Request("", looked[:1], tools, 9))
    assert "write_file" in Prompter(smallest).grammar(Request("", looked, tools, 9))
    assert "write_file" in Prompter(smallest).grammar(Request("", looked[:1], tools[1:], 9))


def test_a_call_that_was_just_repeated_cannot_be_made_a_third_time(smallest):
    tools = [ToolSchema(name, "", {}) for name in ("web_fetch", "memory_write")]
    fetched = [Reply("", [fetch := ToolCall("1", "web_fetch", {"url": "a"})]), ToolOutput(fetch, "text")]
    once, twice = (Prompter(smallest).grammar(Request("", [UserText("Go"), *fetched * n], tools, 9)) for n in (1, 2))
    assert ("web_fetch" in once, "web_fetch" in twice) == (True, False)


def test_runs_with_other_instructions_share_the_start_that_holds_the_tools(smallest):
    tools = [ToolSchema("shell_exec", "Runs a line.", {"properties": {"command": {"type": "string"}}})]
    prompts = [Prompter(smallest).prompt(Request(f"Base.\n\n{rule}", [UserText("Go")], tools, 9)) for rule in "XY"]
    start, _, rest = prompts[0].rpartition("X")
    assert prompts[1] == f"{start}Y{rest}"
    assert "Runs a line." in start
    assert "read_file" not in start, "an example may not use a tool that the run lacks"


def test_with_no_key_a_model_that_is_downloaded_comes_first(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert catalog.no_key_model().endswith("SmolLM3-3B")
    for name in ("SmolLM2-1.7B-Instruct", "SmolLM3-3B"):
        replace_file(tmp_path / f"models--HuggingFaceTB--{name}/snapshots/1/model.safetensors", "")
        assert catalog.no_key_model().endswith(name)


@pytest.mark.parametrize(
    ("text", "prose", "calls"),
    [
        ("Thought: Easy.\nAnswer: 1 < 2.\n<tool_call> is a tag.", "1 < 2.\n<tool_call> is a tag.", []),
        ('Thought: Ok\n<tool_call>\n{"name": "a", "arguments": {"x": 1}}\n</tool_call>', "Ok", [("a", {"x": 1})]),
        ('Thought: Ok\n<tool_call>\n{"name": "a", "argum', "Ok", []),
    ],
)
def test_calls_are_read_from_the_text(text, prose, calls):
    found = parse_reply(text)
    assert (found[0], [(call.name, call.args) for call in found[1]]) == (prose, calls)


def test_the_demo_runs_a_real_job_through_the_real_daemon(crew, model):
    model.follows(call("shell_exec", command="df -h ."), lambda asked: asked.results[0].splitlines()[0])
    ran = crew("demo")
    result = Path(ran.out.split()[-1])
    assert "Avail" in result.read_text()
    assert crew("--home", result.parent, "daemon", "status").code == 1
    shutil.rmtree(result.parent)
