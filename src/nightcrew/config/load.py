"""Reading config.yaml and .env."""

from io import StringIO
from pathlib import Path
from typing import Any

from nightcrew.config.environment import Environment
from nightcrew.config.fields import InvalidError, parse
from nightcrew.config.settings import Config
from nightcrew.errors import UsageError
from nightcrew.text import read_text, unseen_fault


def load(config_path: Path, dotenv_path: Path, token_path: Path) -> tuple[Config, Environment]:
    document = read_yaml(config_path) if config_path.exists() else None
    raw = _without_blanks(document or {})
    generated = {"NIGHTCREW_TOKEN": token_path.read_text().strip()} if token_path.exists() else {}
    environment = Environment((_read_dotenv(dotenv_path) if dotenv_path.exists() else {}) | generated, raw)
    try:
        return parse(Config, raw, environment.variables), environment
    except InvalidError as error:
        raise UsageError(environment.mask(f"{config_path}:{line_of(document, error.path)}: {error}")) from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> Any:
    """A document that remembers its lines and comments."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    try:
        return YAML().load(text)
    except MarkedYAMLError as error:
        # Only the problem is shown: the parser's own message quotes the line, which may hold a secret.
        problem = str(error.problem).split(" with value")[0]
        raise UsageError(
            f"{path}:{error.problem_mark.line + 1}: This is not valid YAML: {problem}."
            + (unseen_fault(text) or " Indent with spaces, and quote a value that holds ${…}, * or a colon.")
        ) from None
    except (YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{path}: This is not valid YAML: {str(error).splitlines()[0]}.") from None


def line_of(node: Any, path: tuple[str | int, ...]) -> int:
    line = 0
    for step in path:
        try:
            line, node = node.lc.data[step][0], node[step]
        except (AttributeError, KeyError, TypeError):
            break
    return line + 1


def _read_dotenv(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    return {name: value for name, value in dotenv_values(stream=StringIO(read_text(path))).items() if value}


def _without_blanks(node: Any) -> Any:
    """A key with nothing after it, as when its entries are commented out, is a key left out."""
    if isinstance(node, dict):
        return {key: _without_blanks(value) for key, value in node.items() if value is not None}
    return node
