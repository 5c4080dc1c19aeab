"""From values to HTML. Whatever a model or a stranger wrote stays text."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, pass_context
from jinja2.runtime import Context
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from nightcrew.policy import approvals
from nightcrew.runs.tools import as_text
from nightcrew.text import clip, counted, one_line, visible
from nightcrew.units import format_cost, format_duration, format_usd

MARKDOWN_LIMIT = 50_000
DIFF_LINES = 2000
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TONES = {
    **dict.fromkeys(
        (
            "succeeded",
            "recovered",
            "sent",
            "active",
            "approved",
            "executed",
            "answered",
            "granted",
            "done",
            "made good",
        ),
        "good",
    ),
    **dict.fromkeys(("failed", "interrupted", "denied", "invalid", "expired", "blocked"), "bad"),
    **dict.fromkeys(
        ("waiting", "pending", "unconfirmed", "paused", "enqueued", "unknown", "review", "set aside"), "wait"
    ),
    **dict.fromkeys(("running", "starting"), "busy"),
}


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


# With images off, one shows as a link, and nothing is fetched.
_markdown = _Markdown("js-default", {"breaks": True}).disable("image")
for _cell in ("th", "td"):  # their alignment would be an inline style, which the pages forbid
    _markdown.add_render_rule(f"{_cell}_open", lambda _, tokens, at, *rest: f"<{tokens[at].tag}>")
_markdown.add_render_rule("table_open", lambda *_: '<table tabindex="0">')  # a wide one is scrolled by keys too


def markdown(text: str) -> Markup:
    return _formatted(text) if len(text) <= MARKDOWN_LIMIT else Markup("<pre>{}</pre>").format(visible(text))


@lru_cache(maxsize=256)  # an open page asks for the same texts every second
def _formatted(text: str) -> Markup:
    return Markup(_markdown.render(visible(text.replace("\r\n", "\n"))))


@lru_cache(maxsize=1024)
def _without_markup(text: str) -> str:
    return one_line(Markup(_markdown.render(text)).striptags(), 160)


def excerpt(text: str) -> str:
    """The start of a result, as words alone."""
    return _without_markup(text[:400])


def with_code(message: str) -> Markup:
    """One of our own messages, with its `commands` set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def marked(text: str, query: str) -> Markup:
    """With the words of a search picked out."""
    words = sorted(set(re.findall(r"\w+", query)), key=len, reverse=True)
    pieces = re.split(f"(?i)({'|'.join(words)})", visible(text)) if words else [text]
    return Markup().join(
        Markup("<mark>{}</mark>").format(piece) if at % 2 else piece for at, piece in enumerate(pieces)
    )


@pass_context
def shown_state(context: Context, approval: approvals.Approval) -> str:
    return approvals.shown_state(context["request"].app.state.home, approval)


def diff(old: str, new: str, *, whole: bool = True) -> Iterator[tuple[str, str]]:
    """Each line's sign and text. Unless `whole`, only the lines that differ."""
    before, after = (text.split("\n") if text else [] for text in (old, new))
    if not whole:
        yield from (("-", line) for line in (Counter(before) - Counter(after)).elements())
        yield from (("+", line) for line in (Counter(after) - Counter(before)).elements())
        return
    too_long = max(len(before), len(after)) > DIFF_LINES  # aligning takes quadratic time
    replaced = [("replace", 0, len(before), 0, len(after))]
    for kind, start, end, new_start, new_end in (
        replaced if too_long else SequenceMatcher(a=before, b=after).get_opcodes()
    ):
        yield from ((" " if kind == "equal" else "-", line) for line in before[start:end])
        if kind != "equal":
            yield from (("+", line) for line in after[new_start:new_end])


def _seconds(moment: float | str) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


@pass_context
def clock(context: Context, moment: float | str, form: str = "%a %-d %b, %H:%M") -> str:
    return datetime.fromtimestamp(_seconds(moment), context["zone"]).strftime(form)


def ago(moment: float | str) -> str:
    ahead = _seconds(moment) - time.time()
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if abs(ahead) >= size * least:
            amount = f"{round(abs(ahead) / size)} {unit}"
            return f"in {amount}" if ahead > 0 else f"{amount} ago"
    return "in a moment" if ahead > 0 else "just now"


_templates = Environment(
    loader=PackageLoader("nightcrew.server"), autoescape=True, trim_blocks=True, lstrip_blocks=True, auto_reload=False
)
_templates.globals |= {
    "diff": diff,
    "IMAGES": IMAGES,
    "DIFF_LINES": DIFF_LINES,
    "tone": lambda status: _TONES.get(status, "idle"),
}
_templates.filters |= {
    function.__name__: function
    for function in (markdown, excerpt, with_code, clock, ago, clip, one_line, marked, shown_state)
}
_templates.filters |= {
    "text": lambda value: visible(as_text(value)),
    "segment": lambda name: quote(name, safe=""),
    "cost": format_cost,
    "usd": format_usd,
    "duration": lambda seconds: format_duration(round(seconds, 1 if seconds < 60 else None)),
    "counted": counted,
}


def html(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    known = {"request": request, "zone": request.app.state.home.zone}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(known | values), status)
