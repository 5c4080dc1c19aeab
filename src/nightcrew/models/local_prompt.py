"""A small model's prompt, and the grammar that keeps its calls to the tools' schemas."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

from nightcrew.models.request import Message, ModelError, Reply, Request, ToolCall, ToolOutput, ToolSchema, UserText
from nightcrew.runs.spec import SILENT
from nightcrew.text import one_line

OPEN, CLOSE = "<tool_call>", "</tool_call>"
# A small model that may open with its answer makes up a file's text, or a change. So each reply opens with a thought.
THOUGHT, ANSWER = "Thought: ", "\nAnswer: "
HABITS = (
    "Your tools really work. You know nothing of a file, a page or the machine until you call a tool, and nothing is "
    "changed or saved until you call one. Look at a file before you change it. Count, copy, move and delete with the "
    "shell. Open each reply with one line of thought: what you now know, and what is left to do. Then make one call, "
    "or answer briefly if nothing is left. If the task cannot be done, call report_failure."
)
BLIND = ("write_file", "edit_file")  # as a first call, these replace what the model has never seen
FIRST_EAGERNESS, EAGERNESS = 6.0, 4.0  # added to the logit of a call: a small model would rather only talk
_NOTES = "\n\n["

Step = tuple[str, str, dict[str, str], str]  # the thought, the tool, its arguments and its result


def _example(task: str, *steps: Step, thought: str, answer: str) -> list[Message]:
    messages: list[Message] = [UserText(task)]
    for why, name, args, result in steps:
        messages += [Reply(why, [call := ToolCall("example", name, args)]), ToolOutput(call, result)]
    return [*messages, Reply(f"{THOUGHT}{thought}{ANSWER}{answer}")]


# Without them a small model says that it has no access to files, or that it has done what it has not.
_EXAMPLES = [
    _example(
        "How big is the folder photos?",
        ("A shell command can measure it.", "shell_exec", {"command": "du -sh photos"}, "2.1G\tphotos"),
        thought="The output says 2.1G. Nothing is left to do.",
        answer="The folder photos holds 2.1 GB.",
    ),
    _example(
        "Make the theme in ui.ini dark.",
        ("I must see the file before I change it.", "read_file", {"path": "ui.ini"}, "font=12\ntheme=light"),
        (
            "The file says theme=light. I have not changed it yet.",
            "edit_file",
            {"path": "ui.ini", "old": "theme=light", "new": "theme=dark"},
            "Edited ui.ini.",
        ),
        thought="The edit worked. Nothing is left to do.",
        answer="The theme is now dark.",
    ),
    _example(
        "Sum up plan.txt.",
        ("I must read it first.", "read_file", {"path": "plan.txt"}, "Cannot read plan.txt: There is no such file."),
        (
            "That failed, so the task cannot be done. I must report it.",
            "report_failure",
            {"reason": "plan.txt does not exist."},
            "Reported.",
        ),
        thought="It is reported.",
        answer="It could not be done.",
    ),
    _example(
        "Note that I like green tea.",
        ("Only a note in memory lasts.", "memory_write", {"text": "The user likes green tea."}, "Saved."),
        thought="It is saved. Nothing is left to do.",
        answer="I have noted that you like green tea.",
    ),
]
# Asked first and apart, because a model that is urged to make a call would search the web for a greeting.
NEEDS = "change|look|talk"
_SORTING = (
    "Sort each task by what it needs. change: a file or the memory must be different afterwards. "
    "look: something must be read, fetched or run, and the user only wants to be told. talk: it needs no tool."
)
_SORTED = {
    "How big is the folder photos?": "look",
    "Make the theme in ui.ini dark.": "change",
    "Write a limerick about snow.": "talk",
    "Warn me if the disk is over 90% full.": "look",
    "Note that I like green tea.": "change",
    "Good morning!": "talk",
    "Explain plan.txt.": "look",
    "Who painted the Mona Lisa?": "talk",
}
_QUIET_EXAMPLE = _example(
    "Warn me if the disk is over 90% full.",
    ("I must look first.", "shell_exec", {"command": "df --output=pcent ."}, "Use%\n 41%"),
    thought="41% is not over 90%, so there is nothing to tell.",
    answer=SILENT,
)


class Prompter:
    """It renders the chat template itself, as the engine's own handling of tools takes no grammar."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        own = folder / "chat_template.jinja"
        source = own.read_text(encoding="utf-8") if own.exists() else config.get("chat_template")
        if not isinstance(source, str):
            raise ModelError("setup", f"{folder} has no chat template. Use an instruction-tuned model.")
        self._knows_tools = OPEN in source
        self._ids = {token["content"]: number for number, token in config.get("added_tokens_decoder", {}).items()}
        self._names = {key: value for key, value in config.items() if key.endswith("_token") and isinstance(value, str)}
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._template = jinja.from_string(re.sub(r"{%-? *(end)?generation *-?%}", "{# #}", source))

    def sorting(self, request: Request) -> str | None:
        """For a task that has just been given, the prompt whose answer is one of NEEDS."""
        if not (isinstance(last := request.messages[-1], UserText) and (task := _task_in(last.text))):
            return None
        shown = [said for each, need in _SORTED.items() for said in (UserText(f"Task: {each}"), Reply(need))]
        return self.prompt(Request(_SORTING, [*shown, UserText(f"Task: {task}")], (), 0))

    def prompt(self, request: Request) -> str:
        """What differs between runs comes after the tools, so that the engine need not read those again."""
        system, particular = request.system, ""
        tools = [{"name": t.name, "description": t.description, "parameters": _plain(t)} for t in request.tools]
        if tools:
            system, _, particular = system.partition("\n\n")
            system += f" {HABITS}" if self._knows_tools else f" {HABITS}\n\n{_listed(request.tools)}"
        turns = list(_turns(request.messages, thinking=bool(tools)))
        turns[0]["content"] = f"{particular}\n\n{turns[0]['content']}".lstrip()
        return self._template.render(
            messages=[{"role": "system", "content": system}, *_turns(_examples_for(request), thinking=True), *turns],
            tools=tools if self._knows_tools else None,
            add_generation_prompt=True,
            enable_thinking=False,  # on a processor, thinking takes minutes
            strftime_now=datetime.now().astimezone().strftime,
            **self._names,
        )

    def bias(self, request: Request) -> dict[int, float]:
        eagerness = FIRST_EAGERNESS if isinstance(request.messages[-1], UserText) else EAGERNESS
        return {int(self._ids[OPEN]): eagerness} if OPEN in self._ids else {}

    def grammar(self, request: Request) -> str:
        """In llguidance's Lark: a line of thought, then one valid call or the answer."""
        barred = _barred(request)
        calls = [
            {
                "type": "object",
                "properties": {
                    "name": {"const": tool.name},
                    "arguments": _plain(tool) | {"additionalProperties": False},
                },
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in request.tools
            if tool.name not in barred
        ]
        spacing = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
        opening, closing = (f"<[{self._ids[tag]}]>" if tag in self._ids else f'"{tag}"' for tag in (OPEN, CLOSE))
        return (
            f'start: "{THOUGHT}" LINE ("\\n" {opening} "\\n" call "\\n" {closing} | {json.dumps(ANSWER)} TEXT)\n'
            "LINE: /[^<\\n]{1,300}/\n"
            "TEXT: /[^<](?s:.*)/\n"
            f"call: %json {json.dumps({'anyOf': calls, 'x-guidance': spacing})}"
        )


def _task_in(text: str) -> str:
    """What nightcrew itself tells the model is in brackets."""
    return "" if text.startswith("[") else one_line(text.partition(_NOTES)[0], 300)


def _barred(request: Request) -> set[str]:
    """The tools that cannot be called next: those that need a look first, and one that is being repeated."""
    names = {tool.name for tool in request.tools}
    made = [(said.call.name, said.call.args) for said in request.messages if isinstance(said, ToolOutput)]
    if not made:
        barred = {"ask_human", *(BLIND if "read_file" in names else ())}
    else:
        barred = {made[-1][0]} if made[-1:] == made[-2:-1] else set()
        if made[-1][0] == "read_file" and names >= {"edit_file", "shell_exec"}:
            barred.add("write_file")  # it would keep only the new part
    return barred if names - barred else set()


def _plain(tool: ToolSchema) -> dict[str, Any]:
    """Names and types, which every grammar can express. A small model misuses optional switches and time limits."""
    required = tool.parameters.get("required", [])
    fields = {
        name: {key: field[key] for key in ("type", "enum") if key in field}
        for name, field in tool.parameters.get("properties", {}).items()
        if name in required or field.get("type") not in ("boolean", "number")
    }
    return {"type": "object", "properties": fields, "required": [name for name in required if name in fields]}


def _listed(tools: Sequence[ToolSchema]) -> str:
    lines = "\n".join(f"- {t.name}({', '.join(t.parameters.get('required', []))}): {t.description}" for t in tools)
    return f'You have these tools:\n{lines}\nA call looks like {OPEN}\n{{"name": …, "arguments": {{…}}}}\n{CLOSE}'


def _examples_for(request: Request) -> Iterator[Message]:
    names = {tool.name for tool in request.tools}
    for example in [*_EXAMPLES, _QUIET_EXAMPLE] if SILENT in request.system else _EXAMPLES:
        if all(message.call.name in names for message in example if isinstance(message, ToolOutput)):
            yield from example


def _turns(messages: Iterator[Message] | Sequence[Message], *, thinking: bool) -> Iterator[dict[str, str]]:
    """A small model heeds what it read last. So the task follows the notes in brackets, and each result."""
    task = ""
    for message in messages:
        match message:
            case UserText(text):
                said, bracket, notes = text.partition(_NOTES)
                task = _task_in(text) or task
                yield {"role": "user", "content": f"[{notes}\n\n{said}" if bracket and thinking else text}
            case ToolOutput():
                result = f"<tool_response>\n{message.text}\n</tool_response>"
                yield {"role": "user", "content": f"{result}\nThe task: {task}"}
            case Reply(calls=[_, *_]):
                calls = (json.dumps({"name": c.name, "arguments": c.args}, ensure_ascii=False) for c in message.calls)
                written = "".join(f"\n{OPEN}\n{call}\n{CLOSE}" for call in calls)
                yield {"role": "assistant", "content": f"{THOUGHT}{message.text}{written}"}
            case Reply():
                bare = thinking and not message.text.startswith(THOUGHT)
                yield {"role": "assistant", "content": f"{THOUGHT}I can answer.{ANSWER}" * bare + message.text}
