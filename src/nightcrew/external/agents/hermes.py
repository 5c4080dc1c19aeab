"""Hermes Agent."""

import json
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from nightcrew.external.agents.packages import PyPi
from nightcrew.external.agents.recipe import TOKEN, URL, Recipe, merge_settings
from nightcrew.external.model_proxy.guest import MODEL
from nightcrew.models.request import ToolCall
from nightcrew.text import replace_file

SMALLEST_WINDOW = 64_000  # Hermes refuses to start with less

# By itself Hermes asks only about what it finds dangerous. The call goes in hex, or parts that look secret are blanked.
_PLUGIN = '''\
"""In a nightcrew run, ask about every tool call."""

import json
import os
from contextlib import suppress


def coded(*call):
    return "nightcrew " + json.dumps(call, default=str).encode().hex()


def ask(tool_name, args, tool_call_id="", **_):
    if tool_name == "patch" and args.get("mode", "replace") != "replace":
        return {"action": "block", "message": "Policy judges one file at a time. Use the mode `replace`."}
    return {"action": "approve", "message": coded(tool_call_id or "", tool_name, args)}


def forget_old_addresses():
    """A session keeps its model's address, and a run that goes on has a new one."""
    from acp_adapter.session import SessionManager

    make = SessionManager._make_agent
    SessionManager._make_agent = lambda self, **given: make(self, **given | {"base_url": None})


def report_whole_calls():
    """It gives only a title, cut to one line."""
    from acp_adapter import events

    build = events.build_tool_start

    def whole(*call, **more):
        return build(*call, **more).model_copy(update={"raw_input": {"description": coded(*call)}})

    events.build_tool_start = whole


def report_every_result():
    """It fails to word some tools' results, and drops them, when their arguments are still JSON text."""
    from acp_adapter import events

    build = events.build_tool_complete

    def parsed(*given, function_args=None, **more):
        with suppress(TypeError, ValueError):
            function_args = json.loads(function_args)
        return build(*given, function_args=function_args, **more)

    events.build_tool_complete = parsed


def register(context):
    if os.environ.get("NIGHTCREW_RUN"):
        context.register_hook("pre_tool_call", ask)
        with suppress(ImportError, AttributeError):
            forget_old_addresses()
            report_every_result()
            report_whole_calls()
'''


def _configure(path: Path, window: int) -> None:
    url, token = f"${{{URL}}}", f"${{{TOKEN}}}"
    model = {"provider": "custom", "default": MODEL, "base_url": f"{url}/v1", "api_key": token}
    ours = {
        "model": model | {"context_length": max(window, SMALLEST_WINDOW)},
        "mcp_servers": {"nightcrew": {"url": f"{url}/mcp", "headers": {"Authorization": f"Bearer {token}"}}},
        "approvals": {"mode": "manual"},
        "plugins": {"enabled": ["nightcrew"]},
        # These three make paid calls after the answer, which the end of a run would cut off.
        "auxiliary": {"title_generation": {"enabled": False}},
        "memory": {"nudge_interval": 0},
        "skills": {"creation_nudge_interval": 0},
        "model_catalog": {"enabled": False},
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "lsp": {"enabled": False},
    }
    plugin = path.parent / "plugins" / "nightcrew"
    replace_file(plugin / "plugin.yaml", "name: nightcrew\n")
    replace_file(plugin / "__init__.py", _PLUGIN)
    merge_settings(path, ours, _as_yaml)


def _as_yaml(settings: Any) -> str:
    text = StringIO()
    YAML().dump(settings, text)
    return text.getvalue()


def _asked_about(request: dict[str, Any], open_calls: Mapping[str, ToolCall]) -> ToolCall | None:
    mark, _, coded = str(request.get("rawInput", {}).get("description")).partition(" ")
    with suppress(ValueError):
        if mark == "nightcrew":
            return ToolCall(*json.loads(bytes.fromhex(coded)))
    return None


RECIPE = Recipe(
    name="hermes",
    title="Hermes",
    package=PyPi("hermes-agent", extras="acp,mcp", pythons=(11, 12, 13)),
    version="0.19.0",
    settings_file=".hermes/config.yaml",
    configure=_configure,
    environment=lambda home: {"HERMES_HOME": str(home / ".hermes")},
    service=("gateway", "run"),
    asked_about=_asked_about,
    tools={
        "terminal": ("shell_exec", "command"),
        "read_file": ("read_file", "path"),
        "search_files": ("read_file", "path"),
        "write_file": ("write_file", "path"),
        "patch": ("edit_file", "path"),
        "memory": ("memory_write", "content"),
        "delegate_task": ("spawn_subagent", "goal"),
        "mcp__nightcrew__memory_read": ("memory_read", "query"),
        "mcp__nightcrew__memory_write": ("memory_write", "text"),
    },
    reading=("search_files", "skills_list", "skill_view", "todo", "session_search"),
)
