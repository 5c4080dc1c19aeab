"""Markdown as Slack writes it. Escaping disarms <!channel> and <@U…>, and nothing else makes the text longer."""

from html import escape
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

_MARKS = {"**": "*", "*": "_", "~~": "~"}  # underscores stay, as they are more often part of a name


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.startswith(("http://", "https://")) and "|" not in url and " " not in url

    def normalizeLink(self, url: str) -> str:
        return url


# Slack has no lists, so those stay as they were typed.
_PARSER = _Parser("zero").enable(["fence", "heading", "backticks", "emphasis", "strikethrough", "link"])


def mrkdwn(markdown: str) -> str:
    lines, written, tokens = markdown.split("\n"), list[str](), _PARSER.parse(markdown)
    done = 0
    for before, token in pairwise(tokens):
        if token.type == "inline" and token.map:
            start, end = token.map
            written += [escape(line, quote=False) for line in lines[done:start]]
            if before.type == "heading_open":
                written.append(f"*{''.join(_inline(each) for each in token.children or () if each.tag != 'strong')}*")
            else:
                indent = lines[start].removesuffix(lines[start].lstrip())
                written.append(indent + "".join(map(_inline, token.children or ())))
            done = end
    return "\n".join([*written, *(escape(line, quote=False) for line in lines[done:])])


def _inline(token: Token) -> str:
    match token.type:
        case "text":
            return escape(token.content, quote=False)
        case "code_inline":
            return f"`{escape(token.content, quote=False)}`"
        case "link_open":
            return f"<{escape(str(token.attrs['href']), quote=False)}|"
        case "link_close":
            return ">"
    return _MARKS.get(token.markup, token.markup)
