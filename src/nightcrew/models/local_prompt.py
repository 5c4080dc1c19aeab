"""A small model's prompt, and the grammar that keeps its calls to the tools' schemas."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

from nightcrew.models.request import Message, ModelError, Reply, Request, ToolCall, ToolOutput, ToolSchema, UserText

OPEN, CLOSE = "<tool_call>", "</tool_call>"
HABITS = (
    "Your tools really work. You know nothing of a file, a page or the machine until you call a tool, and nothing is "
    "changed or saved until you call one. Make one call and wait for its result. When the task is done, answer briefly."
)
# A small model that may open with prose makes up a file's text, so it must open with a call. This is its way out.
ANSWER = ToolSchema(
    "answer",
    "Reply at once. Only for small talk, or for what this conversation already says.",
    {"properties": {"text": {"type": "string"}}, "required": ["text"]},
)


def _example(task: str, *steps: tuple[str, dict[str, str], str], answer: str) -> list[Message]:
    messages: list[Message] = [UserText(task)]
    for name, args, result in steps:
        messages += [Reply("", [call := ToolCall("example", name, args)]), ToolOutput(call, result)]
    return [*messages, Reply(answer)]


# Without them a small model says that it has no access to files, or that it has done what it has not.
_EXAMPLES = [
    _example("Which user am I?", ("shell_exec", {"command": "whoami"}, "guest"), answer="You are the user guest."),
    _example(
        "Make the theme in ui.ini dark.",
        ("read_file", {"path": "ui.ini"}, "font=12\ntheme=light"),
        ("edit_file", {"path": "ui.ini", "old": "theme=light", "new": "theme=dark"}, "Edited ui.ini."),
        answer="The theme is now dark.",
    ),
    _example(
        "Sum up plan.txt.",
        ("read_file", {"path": "plan.txt"}, "Cannot read plan.txt: There is no such file."),
        ("report_failure", {"reason": "plan.txt does not exist."}, "Reported."),
        answer="It could not be done.",
    ),
]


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

    def prompt(self, request: Request) -> str:
        """What differs between runs comes after the tools, so that the engine need not read those again."""
        system, particular = request.system, ""
        tools = [
            {"name": t.name, "description": t.description, "parameters": _plain(t.parameters)}
            for t in _offered(request)
        ]
        if tools:
            system, _, particular = system.partition("\n\n")
            system += f" {HABITS}" if self._knows_tools else f" {HABITS}\n\n{_listed(_offered(request))}"
        turns = list(_turns(request.messages))
        turns[0]["content"] = f"{particular}\n\n{turns[0]['content']}".lstrip()
        return self._template.render(
            messages=[{"role": "system", "content": system}, *_turns(_examples_for(request.tools)), *turns],
            tools=tools if self._knows_tools else None,
            add_generation_prompt=True,
            enable_thinking=False,  # on a processor, thinking takes minutes
            strftime_now=datetime.now().astimezone().strftime,
            **self._names,
        )

    def grammar(self, request: Request) -> str:
        """In llguidance's Lark: one valid call, or after a call's result also an answer in words."""
        calls = [
            {
                "type": "object",
                "properties": {"name": {"const": tool.name}, "arguments": _plain(tool.parameters, closed=True)},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in _offered(request)
        ]
        spacing = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
        opening, closing = (f"<[{self._ids[tag]}]>" if tag in self._ids else f'"{tag}"' for tag in (OPEN, CLOSE))
        words = "TEXT | " if isinstance(request.messages[-1], ToolOutput) else ""
        return (
            f'start: {words}{opening} "\\n" call "\\n" {closing}\n'
            "TEXT: /[^<](?s:.*)/\n"
            f"call: %json {json.dumps({'anyOf': calls, 'x-guidance': spacing})}"
        )


def _offered(request: Request) -> list[ToolSchema]:
    return [*request.tools, ANSWER] if request.tools else []


def _plain(schema: dict[str, Any], *, closed: bool = False) -> dict[str, Any]:
    """Names and types, which every grammar can express. The tool checks the rest."""
    fields = schema.get("properties", {})
    kept = {name: {key: field[key] for key in ("type", "enum") if key in field} for name, field in fields.items()}
    plain = {"type": "object", "properties": kept, "required": [n for n in schema.get("required", []) if n in kept]}
    return plain | {"additionalProperties": False} if closed else plain


def _listed(tools: Sequence[ToolSchema]) -> str:
    lines = "\n".join(f"- {t.name}({', '.join(t.parameters.get('required', []))}): {t.description}" for t in tools)
    return f'You have these tools:\n{lines}\nTo use one, reply only {OPEN}\n{{"name": …, "arguments": {{…}}}}\n{CLOSE}'


def _examples_for(tools: Sequence[ToolSchema]) -> Iterator[Message]:
    names = {tool.name for tool in tools}
    for example in _EXAMPLES:
        if all(message.call.name in names for message in example if isinstance(message, ToolOutput)):
            yield from example


def _turns(messages: Iterator[Message] | Sequence[Message]) -> Iterator[dict[str, str]]:
    for message in messages:
        match message:
            case UserText():
                yield {"role": "user", "content": message.text}
            case ToolOutput():
                yield {"role": "user", "content": f"<tool_response>\n{message.text}\n</tool_response>"}
            case Reply():
                calls = (json.dumps({"name": c.name, "arguments": c.args}, ensure_ascii=False) for c in message.calls)
                yield {"role": "assistant", "content": message.text + "".join(f"{OPEN}\n{c}\n{CLOSE}" for c in calls)}
