"""Markdown tables, for services that would show their raw bars."""

from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.token import Token

WIDEST = 72  # a wider code block wraps, and its columns are lost
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table")


def without_tables(markdown: str) -> str:
    """A narrow table becomes aligned columns. A wide one, or one with links, becomes a list."""
    if "|" not in markdown:
        return markdown
    tables: list[tuple[list[int], list[list[Token]]]] = []
    inside = False
    for token in _PARSER.parse(markdown):
        if token.type == "table_open" and token.map:
            tables.append((token.map, []))
        elif token.type == "tr_open":
            tables[-1][1].append([])
        elif token.type == "inline" and inside:
            tables[-1][1][-1].append(token)
        inside = token.type in ("th_open", "td_open")
    lines = markdown.split("\n")
    for (start, end), rows in reversed(tables):
        lines[start:end] = _columns(rows) or _items(rows)
    return "\n".join(lines)


def _columns(rows: list[list[Token]]) -> list[str] | None:
    if any(part.type in ("link_open", "image") for row in rows for cell in row for part in cell.children or ()):
        return None
    texts = [[_plain(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    if sum(widths) + 2 * len(widths) > WIDEST:
        return None
    texts.insert(1, ["-" * width for width in widths])
    padded = ((text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True)) for row in texts)
    return ["```", *("  ".join(row).rstrip() for row in padded), "```"]


def _items(rows: list[list[Token]]) -> list[str]:
    heads, *body = rows
    return [
        f"{'   ' if at else '• '}{f'**{_plain(head)}:** ' if head.content else ''}{cell.content}"
        for row in body
        for at, (head, cell) in enumerate(zip(heads, row, strict=True))
    ] or [", ".join(head.content for head in heads)]


def _plain(cell: Token) -> str:
    return "".join(part.content for part in cell.children or ())


def _width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
