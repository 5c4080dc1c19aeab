"""Files as a model takes them: text in pages, and images. The libraries that read them live in a child process."""

import asyncio
import mimetypes
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nightcrew.errors import UsageError
from nightcrew.text import FILE_LIMIT, decode, read_bytes, read_text

SIZE_LIMIT = 50 * 2**20
PAGE_LIMIT = 2000
TIME_LIMIT = 120
STAMP = 200  # characters: with fewer, such as a scanner's stamp or a title, the pictures may be the content
HEAD_BYTES = 1024  # enough for `is_document`
PDF, ZIP, OLD_OFFICE = "application/pdf", "application/zip", "application/x-ole-storage"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/avif": rb"\0...ftypavif",
    "image/heic": rb"\0...ftyp(hei[cx]|mif1)",
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-",
    ZIP: rb"PK\x03\x04",
    OLD_OFFICE: rb"\xd0\xcf\x11\xe0",
}
_SUFFIXES = (".pdf", ".docx", ".xlsx", ".png", ".jpg", ".jpeg", ".gif", ".webp")
_readers = ThreadPoolExecutor(os.cpu_count())


class UnreadableError(UsageError):
    """A file is damaged, locked, too large, or of an unknown kind."""


@dataclass(frozen=True)
class File:
    """Bytes that are not stored yet."""

    data: bytes
    media_type: str
    name: str


Content = str | File


@dataclass(frozen=True)
class Pages:
    """Which pages to read. The first always comes, and the others while they fit."""

    first: int = 1
    count: int = PAGE_LIMIT
    text_bytes: int = 40_000
    images: int = 5
    more: str = "[more follows, from offset {page}]"


WHOLE = Pages(text_bytes=FILE_LIMIT, images=40, more="[The pages from {page} on did not fit, and are left out.]")


def text_of(content: list[Content]) -> str:
    return "\n".join(part if isinstance(part, str) else f"[image: {part.name}]" for part in content)


def images_of(content: list[Content]) -> list[File]:
    return [part for part in content if isinstance(part, File)]


def signature(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data[:HEAD_BYTES], re.DOTALL)), None)


def is_document(data: bytes, name: str = "") -> bool:
    """Whether it is, or claims to be, something other than plain text that `read` knows."""
    return signature(data) is not None or name.lower().endswith(_SUFFIXES)


def media_type(data: bytes, name: str) -> str:
    """Only its bytes can make a file a picture or a PDF."""
    if (kind := signature(data)) and kind not in (ZIP, OLD_OFFICE):
        return kind
    named, packed = mimetypes.guess_type(name)
    return named if named and not packed and named not in _SIGNATURES else kind or "application/octet-stream"


def check(path: Path) -> None:
    """Refuse what can be told at once: a file that is missing, too large, or neither a document nor text."""
    with suppress(OSError), path.open("rb") as file:
        if is_document(file.read(HEAD_BYTES), path.name):
            return _check_size(file.seek(0, os.SEEK_END), str(path))
    read_text(path)


def _check_size(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        raise UnreadableError(f"Cannot read {name}: It is larger than the limit of 50 MB. Split it.")


def load(path: Path) -> bytes:
    return read_bytes(path, SIZE_LIMIT)


async def read(data: bytes, name: str, pages: Pages | None = None) -> list[Content]:
    """An image, PDF, DOCX or XLSX as text and scaled images. Plain text comes whole. Raises UnreadableError."""
    _check_size(len(data), name)
    if signature(data):
        return await asyncio.get_running_loop().run_in_executor(_readers, _convert, data, name, pages or Pages())
    if is_document(data, name):
        what = f"damaged, or no {Path(name).suffix[1:].upper()} file" if data else "empty"
        raise UnreadableError(f"Cannot read {name}: It is {what}. Get a new copy.")
    try:
        return [decode(data, name)]
    except UsageError as error:
        raise UnreadableError(str(error)) from None


def _convert(data: bytes, name: str, pages: Pages) -> list[Content]:
    """A file that crashes its reader, or swells in it, must not take the worker's other runs along."""
    argv = [sys.executable, "-P", "-m", "nightcrew.documents.convert"]
    try:
        done = subprocess.run(argv, input=pickle.dumps((data, name, pages)), capture_output=True, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        raise UnreadableError(f"Cannot read {name}: It takes more than {TIME_LIMIT} seconds. Split it.") from None
    if done.returncode:
        raise UnreadableError(f"Cannot read {name}: It is damaged, or unpacks to far more than the limit of 50 MB.")
    answer: list[Content] | str = pickle.loads(done.stdout)
    if isinstance(answer, str):
        raise UnreadableError(f"Cannot read {name}: {answer}")
    return answer
