"""The variables that settings may name, and keeping the secret ones where they are."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from nightcrew.config.fields import VARIABLE

MASK = "[masked secret]"
PROVIDER_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "openrouter": ("OPENROUTER_API_KEY",),
}
# Masking a shorter value would garble ordinary text, and it guards nothing.
_SHORTEST_SECRET = 8
_SECRET_NAME = re.compile(
    r"(?i)(api_?key|token|token_id|secret|password|authorization|webhook_url|smtp_url|imap_url|database_url)$"
)
# A .env that came from another program holds such settings too. Masking them would break every zone and path.
_SETTING_NAME = re.compile(r"(^|_)(TZ|TIMEZONE|LANG|MODEL|CWD|DIR|HOME)$|^PATH$")
_SECRET_VARIABLE = re.compile(
    r"(?i)secret|passw|passphrase|credential|(api|access|private)_?key"
    r"|(key|token|pass|pwd|auth|cookie|salt|hook|(^|_)(pw|pat|pin|dsn|jwt|seed|session))s?(_(id|url|\d+))?$"
)
_ABOUT_A_SECRET = re.compile(r"(?i)_(file|path|mode|type|name|provider|backend|store|enabled|required)$")
_PLAIN_HEADER = re.compile(r"(?i)accept.*|content-type|user-agent|referer|origin|cache-control|.*version")
_IN_A_URL = re.compile(r"://[^/:@]*:([^/@]+)@")
# Such as Amsterdam, MyShop, EUROPE, server01 or 20270301.
_WORDS = re.compile(r"([A-Z]?[a-z]{1,14}+|[A-Z]{2,14}+)?+([A-Z][a-z]{2,14}+)*+\d{0,4}|\d{0,14}")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
T = TypeVar("T")


class Environment:
    def __init__(self, dotenv: Mapping[str, str], raw_config: object) -> None:
        self.variables = {**dotenv, **os.environ}
        from_file = {name for name in dotenv if not _SETTING_NAME.search(name)}
        secret = {name for names in PROVIDER_KEYS.values() for name in names}
        secret |= {"DAYTONA_API_KEY", "MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"}
        literals, plain = set(), set()
        for path, value in _leaves(raw_config, ()):
            named = set(VARIABLE.findall(value))
            if _is_secret(path):
                secret |= named
                literals |= {value, value.removeprefix("Bearer "), *_IN_A_URL.findall(value)}
            else:
                keys = {name for name in named if _SECRET_NAME.search(name) or name.endswith("KEY")}
                secret |= keys
                plain |= named - keys
        # Keeping a variable from commands costs little, so all of .env is. Masking a word garbles every answer.
        self._hidden = (from_file | secret) - plain
        pairs = [(name, source[name]) for name in self._hidden for source in (dotenv, os.environ) if name in source]
        self._withheld = {s for s in literals | {value for _, value in pairs} if len(s) >= _SHORTEST_SECRET}
        for name, value in pairs:
            if name in secret or _looks_secret(name, value):
                literals |= {value, *_IN_A_URL.findall(value)}
        self._secrets = sorted((s for s in literals if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)

    def for_commands(self, passed: Iterable[str] = ()) -> dict[str, str]:
        """This process's environment without the secrets, but for those named."""
        kept = {k: v for k, v in os.environ.items() if k not in self._hidden and v not in self._withheld}
        return kept | {name: self.variables[name] for name in passed if name in self.variables}

    def mask(self, value: T) -> T:
        """Text, or JSON that holds text, made fit to store: no secret, and no character that a database refuses."""
        masked: Any = value
        if isinstance(value, str):
            for secret in self._secrets:
                masked = masked.replace(secret, MASK)
            masked = _UNSTORABLE.sub("\ufffd", masked)
        elif isinstance(value, dict):
            masked = {key: self.mask(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            masked = [self.mask(item) for item in value]
        return cast(T, masked)

    def reveals(self, data: bytes) -> bool:
        return any(os.fsencode(secret) in data for secret in self._secrets)


def _looks_secret(name: str, value: str) -> bool:
    named_so = (_SECRET_NAME.search(name) or _SECRET_VARIABLE.search(name)) and not _ABOUT_A_SECRET.search(name)
    return bool(named_so or _IN_A_URL.search(value)) or _looks_random(value)


def _looks_random(value: str) -> bool:
    """Whether enough of it is neither words nor numbers: one long piece, or several short ones."""
    if re.fullmatch(r"[^\s/]+", value) and re.search(r"[!#$^&*]", value[1:]):  # as password generators write
        return True
    odd = [
        piece
        for piece in re.findall(r"[A-Za-z0-9]{3,}", value)
        if not _WORDS.fullmatch(piece) or re.search(r"(?i)[b-df-hj-np-tv-xz]{6}", piece)
    ]
    return sum(map(len, odd)) >= _SHORTEST_SECRET


def _is_secret(path: tuple[str, ...]) -> bool:
    if path[:2] == ("web_fetch", "headers"):
        return not _PLAIN_HEADER.fullmatch(path[-1])
    return bool(path) and (bool(_SECRET_NAME.search(path[-1])) or (path[0], path[-1]) == ("channels", "url"))


def _leaves(node: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _leaves(value, (*path, str(key)))
    elif isinstance(node, list):
        for value in node:
            yield from _leaves(value, path)
    elif isinstance(node, str):
        yield path, node
