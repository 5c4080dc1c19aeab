"""A text file of any size, read a piece at a time: as chunks, as lines or as JSON values."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NoReturn

from nightcrew.errors import UsageError
from nightcrew.text import encoding_of

CHUNK = 500_000
LONGEST = 4_000_000  # characters of one line or one JSON value
SAMPLE = 65_536
_SPACE = re.compile(r"\s*")
_MISFIT = "\udfff"  # no decoded text holds half a pair, so it can mark the place of bytes that do not fit
codecs.register_error("nightcrew.mark", lambda error: (_MISFIT, getattr(error, "end", 0)))


def encoding_in(file: IO[bytes]) -> str:
    """By the first stretch that is more than ASCII, which may lie far into the file."""
    file.seek(0)
    while (sample := file.read(SAMPLE)) and b"\0" not in sample:
        if not (sample := sample + file.readline(SAMPLE)).isascii():
            break
    return encoding_of(sample)


def chunks(file: IO[bytes], encoding: str, source: str) -> Iterator[str]:
    """The text from its start, with plain line ends. Only a line that is longer than LONGEST is split."""
    with open(file.fileno(), encoding=encoding, errors="nightcrew.mark", closefd=False) as text:
        text.seek(0)
        line = 1
        while chunk := _read(text):
            for mark, fault in (
                ("\0", "It holds a NUL, so this is not a text file. Remove that"),
                (_MISFIT, f"This is not text in {encoding}. Save it as UTF-8"),
            ):
                if (at := chunk.find(mark)) >= 0:
                    line += chunk.count("\n", 0, at)
                    raise UsageError(f"{source}, line {line}: {fault}, or name its encoding with --encoding.")
            if line == 1:
                chunk = chunk.removeprefix("\ufeff")
                if fenced := re.fullmatch(r"\s*```\w*\n(.*)\n```\s*", chunk, re.DOTALL):  # as copied from a chat
                    chunk = f"\n{fenced[1]}"
            line += chunk.count("\n")
            yield chunk.removesuffix("\x1a")  # how DOS programs end a file


def _read(text: IO[str]) -> str:
    try:
        return text.read(CHUNK) + text.readline(LONGEST)
    except UnicodeError:  # UTF-16 with no mark of its byte order
        return _MISFIT


def lines(text: Iterable[str], source: str) -> Iterator[str]:
    for number, line in enumerate((line for chunk in text for line in io.StringIO(chunk)), 1):
        if len(line) >= LONGEST:
            raise UsageError(f"{source}, line {number} is longer than the limit of {LONGEST:,} characters.")
        yield line


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value; write null")


DECODER = json.JSONDecoder(parse_constant=_refuse)


class JsonReader:
    """It keeps LONGEST characters ahead of its place, so a value is whole when it is decoded."""

    def __init__(self, text: Iterable[str], source: object) -> None:
        self._chunks, self._source = iter(text), source
        self._text, self._at, self._ended = "", 0, False
        self._line, self._column = 1, 0  # where `_text` begins

    def values(self) -> Iterator[Any]:
        """Those that follow one another."""
        while self.peek():
            yield self._value()

    def is_one_array(self) -> bool:
        """And not JSON Lines whose first value is an array."""
        if self.peek() != "[":
            return False
        with suppress(ValueError, RecursionError):
            return not self._text[DECODER.raw_decode(self._text, self._at)[1] :].strip()
        return True

    def members(self) -> Iterator[Any]:
        """Of the one array."""
        self._skip("[")
        if self.peek() != "]":
            yield self._value()
            while self.peek() != "]":
                self._skip(",")
                yield self._value()
        self._skip("]")
        if self.peek():
            self._invalid(self._at, "More follows the array")

    def peek(self) -> str:
        """The next character that is not a space, if there is one."""
        while True:
            self._at = space.end() if (space := _SPACE.match(self._text, self._at)) else self._at
            if self._ended or len(self._text) - self._at > LONGEST:
                return self._text[self._at : self._at + 1]
            self._line, self._column = self._place(self._at)
            chunk = next(self._chunks, None)
            self._text, self._at, self._ended = self._text[self._at :] + (chunk or ""), 0, chunk is None

    def _skip(self, mark: str) -> None:
        if self.peek() != mark:
            self._invalid(self._at, f"Expecting '{mark}'")
        self._at += 1

    def _value(self) -> Any:
        self.peek()
        try:
            value, self._at = DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            if self._ended or (error.pos - self._at < LONGEST - 10 and not error.msg.startswith("Unterminated")):
                self._invalid(error.pos, error.msg)
            cause = f"one item may have {LONGEST:,} characters; if the items are an array inside it, give just that"
        except (ValueError, RecursionError) as error:
            cause = str(error)
        else:
            return value
        raise UsageError(f"{self._source}, from line {self._place(self._at)[0]}: This JSON cannot be read ({cause}).")

    def _place(self, at: int) -> tuple[int, int]:
        start = self._text.rfind("\n", 0, at) + 1
        return self._line + self._text.count("\n", 0, at), at - start + (0 if start else self._column)

    def _invalid(self, at: int, cause: str) -> NoReturn:
        line, column = self._place(at)
        place = f"{self._source}, line {line}, column {column + 1}"
        raise UsageError(f"{place}: This is not valid JSON ({cause}). Mend it there.") from None
