import pytest

from nightcrew.models import markup
from nightcrew.models.request import Reply

CALL = '{"name": "look", "arguments": {"at": "x"}}'


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("<think>Hm.</think>\n\nYes.", "Yes."),
        ("Hm, so.\n</think>\nYes.", "Yes."),
        ("<think>Hm, and never an end", ""),
        ("[THINK]Hm.[/THINK]Yes.<|im_end|>", "Yes."),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>", "Yes."),
    ],
)
def test_thought_is_no_part_of_a_reply(text, left):
    assert markup.cleaned(Reply(text), ["look"]).text == left


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        CALL.replace("arguments", "parameters"),
        f"I look.\n<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
    ],
)
def test_a_call_in_json_is_made(text):
    [call] = markup.cleaned(Reply(text), ["look"]).calls
    assert (call.name, call.args) == ("look", {"at": "x"})


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "look", </tool_call>',
        f"<tool_call>{CALL}</tool_call> It says 42.",
        "<tool_call>\n<function=look><parameter=at>x</parameter></function></tool_call>",
        "<tool_call>look<arg_key>at</arg_key></tool_call>",
        '[TOOL_CALLS]look{"at": "x"}',
        '<function_calls>\n<invoke name="look">',
        "<|tool_calls_section_begin|>",
    ],
)
def test_any_other_call_is_known_for_one(text):
    assert not markup.cleaned(Reply(text), ["look"]).calls
    assert markup.holds_a_call(text)


@pytest.mark.parametrize(
    "text",
    [
        f"Qwen writes:\n```\n<tool_call>{CALL}</tool_call>\n```",
        "The <tool_call> tag is not read, nor is `</think>`.",
        '{"name": "Ada", "arguments": {}}',
    ],
)
def test_an_answer_about_markup_is_an_answer(text):
    assert markup.cleaned(Reply(text), ["look"]) == Reply(text)
    assert not markup.holds_a_call(text)
