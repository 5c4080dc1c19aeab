import json
import shutil
from pathlib import Path

import pytest

from nightcrew.models import catalog
from nightcrew.models.local import download, parse_calls
from nightcrew.models.local_prompt import Prompter
from nightcrew.models.request import ModelError, Request, ToolSchema, UserText
from nightcrew.runs import journal
from nightcrew.runs.entries import ToolResult, every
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


def test_a_real_model_answers_and_then_makes_a_valid_call_from_the_weights_that_it_kept(crew, smallest, tmp_path):
    # The engine's threads spin while they wait for each other, which beside other tests takes minutes.
    kept = {"HF_ASSETS_CACHE": str(tmp_path / "assets"), "RAYON_NUM_THREADS": "1"}
    crew.configure(models={"work": {"provider": "local", "name": SMALLEST, "max_output_tokens": 200}})
    process = crew.spawn("run", "What is the capital of France?", "--tools", "none", env=kept)
    answer, progress = process.communicate(timeout=240)
    assert "Paris" in answer
    assert "$0.00" in progress
    (weights,) = tmp_path.glob("assets/**/*.uqff")
    made = weights.stat().st_mtime_ns

    options = "--tools", "shell_status", "--max-iterations", 1, "--json"
    run = json.loads(crew.spawn("run", "How is the command 7 doing?", *options, env=kept).communicate(timeout=240)[0])
    assert run["reason"] != "model_error", run["error"]
    assert not any(result.invalid for result in every(ToolResult, journal.read(crew.home, run["id"])))
    assert [file.stat().st_mtime_ns for file in tmp_path.glob("assets/**/*.uqff")] == [made]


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
        ("Just 1 < 2.", "Just 1 < 2.", []),
        ('Ok <tool_call>[{"name": "a", "arguments": {"x": 1}}]</tool_call>', "Ok", [("a", {"x": 1})]),
        ('<tool_call>{"name": "a"}', "", [("a", {})]),
        ("<tool_call>a(x)</tool_call>", "", [("unreadable", "a(x)")]),
    ],
)
def test_calls_are_read_from_the_text(text, prose, calls):
    found = parse_calls(text)
    assert (found[0], [(call.name, call.args) for call in found[1]]) == (prose, calls)


def test_the_demo_runs_a_real_job_through_the_real_daemon(crew, model):
    model.follows(call("shell_exec", command="df -h ."), lambda asked: asked.results[0].splitlines()[0])
    ran = crew("demo")
    result = Path(ran.out.split()[-1])
    assert "Avail" in result.read_text()
    assert crew("--home", result.parent, "daemon", "status").code == 1
    shutil.rmtree(result.parent)
