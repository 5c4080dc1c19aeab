"""Identity cards, in hal0's shape: one section of the `agents` memory for each agent on each machine."""

import json
import re
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from nightcrew.external.agents import state
from nightcrew.external.agents.recipe import recipe
from nightcrew.external.model_proxy.guest import private_memory
from nightcrew.home import Home
from nightcrew.memory.store import Memory
from nightcrew.runs.spec import this_machine
from nightcrew.units import iso

NAMESPACE, TAG = "agents", "agent-identity"


def peers(home: Home) -> list[dict[str, Any]]:
    cards = []
    for line in re.findall(r"(?m)^\{.*", Memory(home, NAMESPACE).read()):
        with suppress(ValueError):  # people may edit the file
            match json.loads(line):
                case {"tags": [kind, *_], "metadata": {"agent_id": _, "host": _, "hal0_state": {}}} as card:
                    cards += [card] if kind == TAG else []
    return cards


def publish(home: Home, install: state.Install) -> str:
    name, title, host = install.name, recipe(install.name).title, this_machine()
    known = (card["metadata"] for card in peers(home))
    earlier: dict[str, Any] = next(
        (each["hal0_state"] for each in known if (each["agent_id"], each["host"]) == (name, host)), {}
    )
    metadata = {
        "agent_id": name,
        "display_name": title,
        "host": host,
        "namespace": private_memory(name),
        "roles": ["generalist"],
        "endpoint": {"type": "acp", "url": state.shim(home, name).as_uri(), "transport": "stdio"},
        "delegation": {"accepts_tasks_from": ["nightcrew"], "max_concurrent": home.config.daemon.concurrency},
        "hal0_state": {
            "registered_at": earlier.get("registered_at") or iso(time.time(), home.zone),
            "bootstrap_version": 1,
            "hal0_version": version("nightcrew"),
            f"{name}_version": install.version,
        },
    }
    text = f"{title} {install.version} on {host}. Give it work with `nightcrew run --agent {name}`."
    card = {"text": text, "tags": [TAG, name], "dataset": NAMESPACE, "metadata": metadata}
    Memory(home, NAMESPACE).set_section(f"{name}@{host}", json.dumps(card), "agent install")
    return f"{name}@{host}"


def withdraw(home: Home, name: str) -> None:
    Memory(home, NAMESPACE).set_section(f"{name}@{this_machine()}", None, "agent uninstall")
