"""Splitting text into words. It is done here, so that both databases find the same runs, and neither sees syntax."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

from sqlalchemy.ext.compiler import compiles
from sqlalchemy.types import UserDefinedType

LONGEST = 48
STORED_BYTES = 500_000  # a tsvector holds 1 MB
_TAG = "§"  # a letter to both databases, and never a part of a word
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003ffff"
)
_VOWEL_SIGNS = "\u0900-\u0963\u0966-\u0dff"  # Indic scripts, whose marks are no letters to `re`
# Not compiled here: that is slow, and every command imports this module.
_WORD = rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+)"
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")


class Words(UserDefinedType[str]):
    """Distinct words in order, with spaces between them."""

    cache_ok = True

    def result_processor(self, dialect: object, coltype: object) -> Callable[[Any], str]:
        return lambda stored: stored.replace("'", "")  # PostgreSQL quotes each


@compiles(Words)
def _column_type(_: Words, compiler: Any, **__: Any) -> str:
    return "TSVECTOR" if compiler.dialect.name == "postgresql" else "TEXT"


def fold(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()


def of_texts(texts: Iterable[str | None]) -> list[str]:
    """A script that puts no spaces between words gives each character with the one after it."""
    found = []
    for unspaced, word in re.findall(_WORD, fold("\n".join(filter(None, dict.fromkeys(texts))))):
        found += [word[:LONGEST]] if word else [unspaced[at : at + 2] for at in range(len(unspaced))]
    return found


def of_query(query: str) -> dict[str, bool]:
    """The words to find, each with whether it may be the start of a longer one."""
    found = {}
    for unspaced, word in re.findall(_WORD, fold(query)):
        if word:
            found[word[:LONGEST]] = len(word) >= 4 and word.isalpha()
        else:
            found |= {unspaced[at : at + 2]: len(unspaced) == 1 for at in range(max(len(unspaced) - 1, 1))}
    return found


def tags(**facts: str | None) -> list[str]:
    """Words that stand for facts about a row. A filter is then one more word to find, however few rows pass it."""
    return [_TAG + hashlib.sha256(ascii(fact).encode()).hexdigest()[:16] for fact in facts.items() if fact[1]]


def as_stored(found: list[str], **facts: str | None) -> str:
    distinct = dict.fromkeys(tags(**facts) + found)
    sizes = accumulate(len(word.encode()) for word in distinct)
    return " ".join(sorted(word for word, size in zip(distinct, sizes, strict=True) if size < STORED_BYTES))


def of_stored(stored: str) -> list[str]:
    return [word for word in stored.split() if not word.startswith(_TAG)]
