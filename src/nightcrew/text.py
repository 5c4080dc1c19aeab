"""Text on its way in from files, and on its way out to people and models."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path

from nightcrew.errors import UsageError

FILE_LIMIT = 2_000_000
_NEAR_TIE = 2
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def encoding_of(data: bytes) -> str:
    """The codec that reads these bytes, and drops a BOM. They may be the start of a file, cut anywhere.

    What is no text at all gets a codec too: it then fails to decode, or holds a NUL.
    """
    valid = data.decode(errors="ignore")
    size = len(valid.encode())
    # Most files are UTF-8, if need be with a torn character, and chardet takes 0.1 s to load.
    if b"\0" not in data and (len(data) - size) * 10 <= size - len(valid):
        return "utf-8-sig" if data.startswith(BOM_UTF8) else "utf-8"
    from chardet import EncodingEra, detect_all

    if b"\0" not in data:  # chardet weighs only the start, and plain lines there tell it nothing
        data = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii())
    guesses = detect_all(
        data,
        ignore_threshold=True,
        encoding_era=EncodingEra.MODERN_WEB,
        max_bytes=len(data),
        prefer_superset=True,
        compat_names=False,
    )
    # A lone £ rates Windows-1250 at 1.3 times Windows-1252, while a true Windows-1250 text leads by 6 times or more.
    best = max(guesses, key=lambda guess: guess["confidence"] * (_NEAR_TIE if guess["encoding"] == "cp1252" else 1))
    return best["encoding"] or "cp1252"


def decode(data: bytes, source: object) -> str:
    """The text of a file as editors and spreadsheets save it, with plain line ends."""
    try:
        if "\0" not in (text := data.decode(encoding_of(data))):
            return re.sub(r"\r\n?", "\n", text)
    except UnicodeDecodeError as error:
        if b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            raise UsageError(f"{source}:{line}: A character here is damaged. Mend it, and save as UTF-8.") from None
    raise UsageError(f"{source} is not a text file. Save it as UTF-8.")


def read_text(path: Path, limit: int = FILE_LIMIT) -> str:
    return decode(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit:,} bytes. Split it, or name a smaller file.")
    return data


def unseen_fault(text: str) -> str:
    """A sentence for a file that cannot be parsed, if pasting left characters in it that look right and are not."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("```"):
            return f" Line {number} is a Markdown fence: take it out, with the one that closes it."
        if found := re.search(r"(?:^|[:=]) *([\xa0\u201c\u201d\u2018\u2019])", line):
            what = "a no-break space" if found[1].isspace() else "a curly quote"
            return f" Line {number} holds {what}: type a plain one in its place."
    return ""


def replace_file(path: Path, text: str) -> None:
    """Write so that a reader, or a crash, sees the old text or the new and never a part."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.touch(path.stat().st_mode if path.exists() else 0o600)
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def clip(text: str, limit: int) -> str:
    """The head and the tail of a text that is too long, with a mark between them."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def visible(text: str) -> str:
    """Control characters as escapes, so that outside text cannot steer a terminal or hide a part of itself."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int = 100) -> str:
    line = visible(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def code(text: str, width: int = 80) -> str:
    """One line as Markdown's inline code, so that nothing in it is markup."""
    line = one_line(text.replace("`", "'"), width)
    return f"`{line}`" if line else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many characters, or lines, the two begin with alike."""
    return len(os.path.commonprefix([one, other]))  # type: ignore[list-item]  # noqa: RUF071
