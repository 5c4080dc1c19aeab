"""What changed in the output of --when-changed."""

import re
from collections import Counter
from difflib import unified_diff

from nightcrew.text import shared_start

CONTEXT, LONG_LINE = 2, 500
MOST_MATCHED = 3000  # lines. Matching more may take minutes, so they are only counted


def diff(before: str, after: str) -> str:
    old, new = _lines(before), _lines(after)
    head = max(shared_start(old, new) - CONTEXT, 0)
    tail = max(shared_start(old[head:][::-1], new[head:][::-1]) - CONTEXT, 0)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) <= MOST_MATCHED:
        lines = [re.sub("^@@.*", "@@", line) for line in unified_diff(old, new, n=CONTEXT, lineterm="")][3:]
    else:
        gone, come = Counter(old) - Counter(new), Counter(new) - Counter(old)
        lines = [*(f"-{line}" for line in gone.elements()), *(f"+{line}" for line in come.elements())]
    return "\n".join(lines) or "Only the order or the spacing, or a part that is too long to keep."


def _lines(text: str) -> list[str]:
    """JSON or HTML on one line is cut at its commas and tags."""
    cut = (re.split(r"(?<=[,>])|(?<=\. )", line) if len(line) > LONG_LINE else [line] for line in text.split("\n"))
    return [piece for pieces in cut for piece in pieces]
