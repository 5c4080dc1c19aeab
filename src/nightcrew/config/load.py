"""Reading config.yaml and .env."""

import re
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from nightcrew.config.environment import Environment
from nightcrew.config.fields import BLANK, InvalidError, Unknown, parse
from nightcrew.config.settings import Config
from nightcrew.errors import UsageError
from nightcrew.text import read_text, unseen_fault

_NULL = "tag:yaml.org,2002:null"
_OF_THE_DATABASE = re.compile(r"(?im)^[^#\n]*(database|postgres\S*://|db_url)")


class Texts(NamedTuple):
    """What config.yaml and .env hold."""

    config: str
    dotenv: str


class Loaded(NamedTuple):
    config: Config
    env: Environment
    texts: Texts
    fault: str | None = None  # with one, `config` is only what could be made out


def load(config_path: Path, dotenv_path: Path, token_path: Path, texts: Texts | None = None) -> Loaded:
    """`texts` stand in for the first two files."""
    texts = texts or Texts(*(read_text(path) if path.exists() else "" for path in (config_path, dotenv_path)))
    text = texts.config
    variables, fault = _read_dotenv(texts.dotenv, dotenv_path) if texts.dotenv else ({}, None)
    variables |= {"NIGHTCREW_TOKEN": token_path.read_text().strip()} if token_path.exists() else {}
    try:
        document = parse_yaml(text, config_path, blank=BLANK)
    except UsageError as error:
        document, fault = _readable_keys(text, config_path), str(error)
    raw = {} if document in (None, BLANK) else document
    environment = Environment(variables, raw)
    while True:
        try:
            config = parse(Config, raw, environment.variables)
            break
        except InvalidError as error:
            fault = fault or environment.mask(f"{config_path}:{line_of(document, error.path)}: {error}")
            raw = _without(raw, error.path, error.meant) or {}
    if fault and "database_url" not in config.model_fields_set and _OF_THE_DATABASE.search(_own_lines(text, raw)):
        config = config.model_copy(update={"database_url": Unknown(f"{fault} So the database is not known.")})
    return Loaded(config, environment, texts, fault)


def _blocks(text: str) -> list[str]:
    """Each key at the top, with the lines under it."""
    return re.split(r"(?m)^(?=\w)", text)


def _readable_keys(text: str, path: Path) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for block in _blocks(text):
        with suppress(UsageError):
            if isinstance(part := parse_yaml(block, path), dict):
                found |= part
    return found


def _own_lines(text: str, raw: dict[str, Any]) -> str:
    """The lines that may have been meant to name the home's database. Those of a good MCP server's entry are not."""
    return "".join(block for block in _blocks(text) if not (block.startswith("mcp_servers") and "mcp_servers" in raw))


def _without(node: Any, path: tuple[str | int, ...], meant: str | None) -> Any:
    """The settings with the wrong key spelt as meant, or else left out. None if nothing is left of them."""
    if not path or not isinstance(node, dict) or path[0] not in node:
        return None
    rest = dict(node)
    value = rest.pop(key := path[0])
    if len(path) == 1:
        return {meant: value} | rest if meant else rest
    inner = _without(value, path[1:], meant)
    return rest if inner is None else rest | {key: inner}


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path, blank: object = None) -> Any:
    """A document that remembers its lines and comments. `blank` stands for the value of a key that has none."""
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import RoundTripConstructor
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    class Constructor(RoundTripConstructor):
        pass

    Constructor.add_constructor(_NULL, lambda _, node: None if node.value else blank)
    yaml = YAML()
    yaml.Constructor = Constructor
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        # Only the problem is shown: the parser's own message quotes the line, which may hold a secret.
        problem = str(error.problem).split(" with value")[0]
        raise UsageError(
            f"{path}:{error.problem_mark.line + 1}: This is not valid YAML: {problem}."
            + (unseen_fault(text) or " Indent with spaces, and quote a value that holds ${…}, * or a colon.")
        ) from None
    except (YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{path}: This is not valid YAML: {str(error).splitlines()[0]}.") from None


def settings_writer() -> Any:
    """ruamel's round trip, but `null` stays `null`: the blank that it would write is refused."""
    from ruamel.yaml import YAML
    from ruamel.yaml.representer import RoundTripRepresenter

    class Representer(RoundTripRepresenter):
        pass

    Representer.add_representer(type(None), lambda writer, _: writer.represent_scalar(_NULL, "null"))
    yaml = YAML()
    yaml.Representer, yaml.preserve_quotes, yaml.width = Representer, True, 4096
    return yaml


def line_of(node: Any, path: tuple[str | int, ...]) -> int:
    line = 0
    for step in path:
        try:
            line, node = node.lc.data[step][0], node[step]
        except (AttributeError, KeyError, TypeError):
            break
    return line + 1


def _read_dotenv(text: str, path: Path) -> tuple[dict[str, str], str | None]:
    """The variables, and the first line that would be lost or misread. It is not quoted, as it may hold a secret."""
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    good, faults = [], []
    for entry in parse_stream(StringIO(text)):
        written, line = entry.original
        place = f"{path}:{line + written.count(chr(10), 0, len(written) - len(written.lstrip()))}"
        if entry.error:
            faults.append(f"{place}: This line cannot be read. Write NAME=value, and close each quote.")
        elif re.match(r"[^=#]*=\s*[\u201c\u2018]", written):
            faults.append(f"{place}: This value starts with a curly quote: type a plain one in its place.")
        good.append("" if entry.error else written)
    values = dotenv_values(stream=StringIO("".join(good)))
    return {name: value for name, value in values.items() if value}, next(iter(faults), None)
