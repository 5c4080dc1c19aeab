"""Reading a shell line into its commands and redirects.

tree-sitter's grammar is made for editors, and reads some lines otherwise than bash does. So only forms that are known
to agree are trusted, and every byte between and within its nodes is checked. All else is `unread`.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from nightcrew.policy.acts import HOLE, MANY

_GROUPS = {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "do_group"}
_GROUPS |= {"if_statement", "elif_clause", "else_clause", "while_statement", "variable_assignments"}
_PUNCTUATION = re.compile(r"[;&|(){}!]|&&|\|\||\|&|[$<>]\(|if|then|elif|else|fi|while|until|do|done")
_BLANK = re.compile(r"(?:[ \t\n]|\\\n)*")
_BETWEEN_WORDS = re.compile(r"(?:\\\n)*[ \t](?:[ \t]|\\\n)*")
_BARE = re.compile(r"(?:\\[^\n]|[^\s\\'\"`$;&|<>()])+")
_QUOTED = re.compile(r"(?:\\.|\$(?![\w({\[@*#?!$\\-])|[^\\\"`$])*", re.DOTALL)
_VARIABLE = re.compile(
    r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])"
    r"|\$\{#?\w+\}"
    r"|\$\{\w+(?::?[-+?]|[#%/^,])(?:[\w ./*?:,=+~#%^-]|\$\w)*\}"
    r"|\$\(\([\d\s+*/%-]+\)\)",
    re.ASCII,
)
_RUNS_IN_A_HEREDOC = re.compile(r"`|\\\n|\$[(\[]|\$\{(?!\w+\})")


class _UnreadError(Exception):
    pass


@dataclass
class Line:
    commands: list[tuple[list[str], str]] = field(default_factory=list)  # the words of each, and its text as typed
    assignments: list[tuple[str, bool]] = field(default_factory=list)  # NAME=value, and whether a command gets it
    redirects: list[tuple[str, bool, str]] = field(default_factory=list)  # the file, whether it is written, as typed
    unread: list[str] = field(default_factory=list)


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def read(text: str) -> Line:
    line = Line()
    try:
        _Reader(text, line).read()
    except RecursionError:
        line.unread.append(text)
    return line


def _require(condition: object) -> None:
    if not condition:
        raise _UnreadError


class _Reader:
    def __init__(self, text: str, line: Line) -> None:
        self._source, self._line = text.encode(errors="replace"), line

    def read(self) -> None:
        root = Parser(_language()).parse(self._source).root_node
        margins = self._between(0, root.start_byte) + self._source[root.end_byte :].decode(errors="replace")
        if root.has_error or b"\0" in self._source or not _BLANK.fullmatch(margins):
            self._line.unread.append(self._source.decode())
        else:
            self._statement(root)

    def _between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def _text(self, node: Node) -> str:
        return self._between(node.start_byte, node.end_byte)

    def _statement(self, node: Node) -> None:
        try:
            match node.type:
                case "command" | "declaration_command" | "unset_command" | "test_command":
                    self._command(node)
                case "redirected_statement":
                    self._in_one_line(node.children)
                    self._group(node, node.children)
                case "file_redirect" | "herestring_redirect":
                    self._redirect(node)
                case "heredoc_redirect":
                    self._heredoc(node)
                case "variable_assignment":
                    self._line.assignments.append((self._assignment(node), False))
                case "for_statement":
                    self._loop(node)
                case "comment":
                    before = self._between(0, node.start_byte)
                    _require(re.search(r"(\A|(?<!\\)[ \t\n;])\Z", before[-2:]) and "\n" not in self._text(node))
                case _:
                    _require(node.type in _GROUPS)
                    self._group(node, node.children)
        except _UnreadError:
            self._line.unread.append(self._text(node))

    def _group(self, node: Node, children: list[Node], start: int | None = None) -> None:
        at = node.start_byte if start is None else start
        for child in children:
            gap = self._between(at, child.start_byte)
            if child.is_named:
                self._statement(child)
            else:
                _require(_PUNCTUATION.fullmatch(child.type) and self._text(child) == child.type)
            _require(_BLANK.fullmatch(gap) and not gap.startswith("\\"))
            at = child.end_byte
        _require(start is not None or _BLANK.fullmatch(self._between(at, node.end_byte)))

    def _in_one_line(self, nodes: list[Node]) -> None:
        for left, right in pairwise(nodes):
            gap = self._between(left.end_byte, right.start_byte)
            _require(_BETWEEN_WORDS.fullmatch(gap) or (not gap and self._text(right)[:1] in "<>&"))

    def _command(self, node: Node) -> None:
        words: list[str] = []
        parts = self._flattened(node)
        self._in_one_line(parts)
        for part in parts:
            if part.type.endswith("_redirect"):
                self._statement(part)
            elif part.type == "variable_assignment":
                self._line.assignments.append((self._assignment(part), True))
            elif part.type in ("[", "]", "[[", "]]", "==", "!=", "=", "!"):
                words.append(self._text(part))
            else:
                words.append(self._word(part))
        if words:
            self._line.commands.append((words, self._text(node)))

    def _flattened(self, node: Node) -> list[Node]:
        nested = ("command_name", "unary_expression", "binary_expression")
        return [leaf for part in node.children for leaf in (self._flattened(part) if part.type in nested else [part])]

    def _assignment(self, node: Node) -> str:
        name, sign, *values = node.children
        _require(name.type == "variable_name" and len(values) < 2)
        _require(self._text(node) == "".join(map(self._text, node.children)) and sign.type in ("=", "+="))
        return f"{self._text(name)}={''.join(map(self._word, values))}"

    def _loop(self, node: Node) -> None:
        keyword, name, *rest, body = node.children
        values = [part for part in rest if part.type not in ("in", ";")]
        self._in_one_line([keyword, name, *(part for part in rest if part.type != ";")])
        self._line.assignments.append((f"{self._text(name)}={' '.join(map(self._word, values))}", False))
        self._group(node, [body], start=(rest or [name])[-1].end_byte)

    def _redirect(self, node: Node) -> None:
        sign, *targets = (child for child in node.children if child.type != "file_descriptor")
        _require(len(targets) == (0 if sign.type.endswith("&-") else 1))
        _require(node.children[0] == sign or self._text(node.children[0]).isdigit())
        for target in targets:
            _require(re.fullmatch(r"[ \t]*", self._between(sign.end_byte, target.start_byte)))
            path = self._word(target)
            if sign.type != "<<<" and not (sign.type.endswith("&") and re.fullmatch(r"[0-9]+|-", path)):
                self._line.redirects.append((path, ">" in sign.type, self._text(target)))

    def _heredoc(self, node: Node) -> None:
        parts = [child for child in node.children if child.type not in ("file_descriptor", "heredoc_body")]
        sign, start, *rest, end = parts
        form = re.fullmatch(r"""(['"]?)(\w+)\1""", self._text(start), re.ASCII)
        header_end = (rest or [start])[-1].end_byte
        if not form or "\n" in self._between(sign.start_byte, header_end):
            raise _UnreadError
        self._group(node, rest, start=start.end_byte)
        tabs = r"\t*" if sign.type == "<<-" else ""
        after = self._source[header_end:].decode(errors="replace")
        whole = re.match(rf"[ \t]*\n((?:[^\n]*\n)*?){tabs}{form[2]}(?=\n|\Z)", after)
        if not whole or header_end + len(whole[0].encode()) != end.end_byte:
            raise _UnreadError
        _require(form[1] or not _RUNS_IN_A_HEREDOC.search(whole[1]))

    def _word(self, node: Node) -> str:
        text = self._text(node)
        match node.type:
            case "raw_string":
                _require(re.fullmatch(r"'[^']*'", text))
                return text[1:-1]
            case "ansi_c_string":
                _require(re.fullmatch(r"\$'(?:[^'\\]|\\[^'])*'", text))
                return HOLE
            case "string":
                return self._string(node)
            case "concatenation":
                _require(text == "".join(map(self._text, node.children)))
                word = "".join(map(self._word, node.children))
                braces = any(part.type == "word" and "{" in self._text(part) for part in node.children)
                return re.sub(r"(?s)\{.*(,|\.\.).*\}", MANY, word) if braces else word
            case "brace_expression":
                return MANY
            case kind if kind.endswith(("expansion", "substitution")):
                self._expansion(node)
                return MANY
        _require(not node.children and _BARE.fullmatch(text) and not re.search(r"\{.*(,|\.\.).*\}", text))
        return re.sub(r"\\(.)|[*?\[]", lambda found: found[1] or MANY, text)

    def _string(self, node: Node) -> str:
        _require(self._text(node).startswith('"'))
        word, at = "", node.start_byte + 1
        for part in node.named_children:
            if part.type != "string_content":
                start = part.end_byte - len(self._text(part).lstrip().encode())  # it may hold the blanks before it
                word += self._unquoted(self._between(at, start)) + (MANY if "@" in self._text(part)[:3] else HOLE)
                self._expansion(part, quoted=True)
                at = part.end_byte
        return word + self._unquoted(self._between(at, node.end_byte - 1))

    def _unquoted(self, text: str) -> str:
        _require(_QUOTED.fullmatch(text))
        return re.sub(r'\\(?:\n|([\\"`$]))', lambda found: found[1] or "", text)

    def _expansion(self, node: Node, quoted: bool = False) -> None:
        text = self._text(node).lstrip() if quoted else self._text(node)
        if re.fullmatch(r"`[^`\\]*`", text):
            _Reader(text[1:-1], self._line).read()
        elif node.type.endswith("substitution"):
            _require(re.match(r"[$<>]\((?!\()", text))
            self._group(node, node.children[1:], start=node.children[0].end_byte)
        else:
            _require(_VARIABLE.fullmatch(text))
