"""OpenCode."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nightcrew.external.agents.packages import Npm
from nightcrew.external.agents.recipe import TOKEN, URL, Recipe, merge_settings
from nightcrew.external.model_proxy.guest import MODEL
from nightcrew.models.request import ToolCall

# A project's own opencode.json could otherwise grant permissions, or name another provider.
_SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "PROJECT_CONFIG")


def _configure(path: Path, window: int) -> None:
    url, token = f"{{env:{URL}}}", f"{{env:{TOKEN}}}"
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "nightcrew",
        "options": {"baseURL": f"{url}/v1", "apiKey": token},
        "models": {MODEL: {"name": MODEL, "limit": {"context": window, "output": min(window // 4, 32_000)}}},
    }
    memory = {"type": "remote", "url": f"{url}/mcp", "enabled": True, "timeout": 30_000, "oauth": False}
    ours = {
        "$schema": "https://opencode.ai/config.json",
        "model": f"nightcrew/{MODEL}",
        "enabled_providers": ["nightcrew"],
        "provider": {"nightcrew": provider},
        "mcp": {"nightcrew": memory | {"headers": {"Authorization": f"Bearer {token}"}}},
        # Over ACP it drops its subagents' questions, and they would wait for ever.
        "permission": {"*": "ask", "task": "deny", "question": "deny"},
        "experimental": {"continue_loop_on_deny": True},
        "agent": {"title": {"disable": True}},  # a paid call that nobody would read
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
    }
    merge_settings(path, ours, lambda settings: json.dumps(settings, indent=2) + "\n")


def _asked_about(request: dict[str, Any], open_calls: Mapping[str, ToolCall]) -> ToolCall | None:
    call = open_calls.get(request["toolCallId"])
    return replace(call, name=call.name.lower()) if call else None  # it takes `Bash` for `bash`


RECIPE = Recipe(
    name="opencode",
    title="OpenCode",
    package=Npm("opencode-ai"),
    version="1.19.5",
    settings_file=".config/opencode/opencode.json",
    configure=_configure,
    environment=lambda home: {f"OPENCODE_DISABLE_{what}": "1" for what in _SWITCHED_OFF},
    service=None,
    asked_about=_asked_about,
    tools={
        "bash": ("shell_exec", "command"),
        "read": ("read_file", "filePath"),
        "grep": ("read_file", "path"),
        "write": ("write_file", "filePath"),
        "edit": ("edit_file", "filePath"),
        "webfetch": ("web_fetch", "url"),
        "nightcrew_memory_read": ("memory_read", "query"),
        "nightcrew_memory_write": ("memory_write", "text"),
    },
    reading=("glob", "grep", "todowrite", "skill"),
)
