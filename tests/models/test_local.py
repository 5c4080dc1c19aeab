import shutil
from pathlib import Path

import pytest

from nightcrew.models.local import download, parse_calls
from nightcrew.models.request import ModelError
from tests.support.crew import absent
from tests.support.model import call

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_real_model_answers_in_process(crew):
    try:
        download(SMALLEST)
    except ModelError:
        absent(SMALLEST)
    crew.configure(models={"work": {"provider": "local", "name": SMALLEST, "max_output_tokens": 200}})
    process = crew.spawn("run", "What is the capital of France?", "--tools", "none")
    answer, progress = process.communicate(timeout=240)
    assert "Paris" in answer
    assert "$0.00" in progress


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
