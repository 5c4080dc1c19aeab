"""An item's prompt. It is filled in one pass, so braces in an item stay text."""

import re
from typing import Any

from nightcrew.errors import UsageError, suggest
from nightcrew.runs.tools import as_text

_PLACEHOLDER = re.compile(r"\{(item|index|total|item\.([^{}\n]+))\}")


def fields_in(template: str) -> list[str]:
    return [found[2] for found in _PLACEHOLDER.finditer(template) if found[2]]


def naming_item(template: str) -> str:
    """A prompt that does not mention its item would be the same question, paid for many times."""
    named = any(found[1].startswith("item") for found in _PLACEHOLDER.finditer(template))
    return template if named else f"{template}\n\n{{item}}"


def fill(template: str, item: Any, index: int, total: int) -> str:
    def value(found: re.Match[str]) -> str:
        wanted = _field(item, found[2], index) if found[2] else {"item": item, "index": index, "total": total}[found[1]]
        return "" if wanted is None else as_text(wanted)

    return _PLACEHOLDER.sub(value, template)


def _field(item: Any, name: str, index: int) -> Any:
    """A key, or a path of keys with dots between them."""
    if not isinstance(item, dict):
        raise UsageError(
            f"The prompt uses {{item.{name}}}, but item {index} has no fields. Use {{item}}, or CSV or JSON objects."
        )
    if name in item:
        return item[name]
    head, _, rest = name.partition(".")
    if isinstance(item.get(head), dict):
        return _field(item[head], rest, index)
    raise UsageError(f"The prompt uses {{item.{name}}}, but item {index} has no such field. {suggest(name, item)}")
