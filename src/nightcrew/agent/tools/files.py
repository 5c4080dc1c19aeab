"""Reading a file in pages and editing it, in the encoding and line ends that it was saved with."""

import re
from codecs import BOM_UTF16_LE
from itertools import accumulate

from nightcrew import documents
from nightcrew.backends import shell
from nightcrew.backends.base import Backend
from nightcrew.runs.tools import Parts, ToolError
from nightcrew.text import encoding_of, shared_start

PAGE_BYTES = 40_000
_LINE_END = r"(?<!\r)\r*\n"
_UNREADABLE = "[\udc80-\udcff\ufffd]"


async def page(backend: Backend, path: str, first: int, limit: int) -> str | Parts:
    """A document counts in pages. Lines are counted as `grep -n` does, so a \\r inside one starts no other."""
    try:
        data = await shell.read(backend, path)
        if documents.is_document(data, path):
            return await _pages(data, path, first, limit)
        text, skipped = _decoded(data, _codec(data), path), first - 1
        line_end = _line_end(text)
    except shell.LargeFileError:
        if documents.is_document(await shell.read_lines(backend, path, 1, 9, documents.HEAD_BYTES), path):
            return await _pages(await shell.read_large(backend, path, documents.SIZE_LIMIT), path, first, limit)
        data = await shell.read_lines(backend, path, first, limit + 1, 2 * PAGE_BYTES)
        codec = _codec(data if data.isascii() else await shell.read_foreign_lines(backend, path))
        text, skipped, line_end = _decoded(data, codec, path), 0, _LINE_END
    *whole, last = re.sub(line_end, "\n", text.removeprefix("\ufeff")).split("\n", skipped + limit)
    lines = [f"{line}\n" for line in whole[skipped:]] + ([last] if last and len(whole) >= skipped else [])
    if not lines:
        return "(empty file)" if first == 1 else f"(the file ends before line {first})"
    shown = [re.sub(_UNREADABLE, "\ufffd", line[: PAGE_BYTES + 1]).encode() for line in lines[:limit]]
    count = sum(size <= PAGE_BYTES for size in accumulate(map(len, shown)))
    more = f"[more follows, from offset {first + max(count, 1)}]" if len(lines) > max(count, 1) else ""
    if count:
        return b"".join(shown[:count]).decode() + more
    start = shown[0][:PAGE_BYTES].decode(errors="ignore")
    return f"{start}\n[this line goes on; read the rest of it with the shell]\n{more}".rstrip()


async def _pages(data: bytes, path: str, first: int, limit: int) -> Parts:
    return Parts(await documents.read(data, path, documents.Pages(first, limit, PAGE_BYTES)))


async def edit(backend: Backend, path: str, old: str, new: str) -> None:
    """Only the bytes in which `old` and `new` differ are written anew."""
    data = await shell.read(backend, path)
    codec = _codec(data)
    text = _decoded(data, codec, path)
    old, new, line_end = re.sub(_LINE_END, "\n", old), re.sub(_LINE_END, "\n", new), _line_end(text)
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    before, changed, after = (
        re.escape(part).replace("\\\n", line_end).replace("\ufffd", _UNREADABLE)
        for part in (old[:head], old[head : len(old) - tail], old[len(old) - tail :])
    )
    passage = re.compile(f"{before}({changed}){after}")
    if not old or (count := len(passage.findall(text))) != 1:
        found = f"occurs {count} times" if old else "is empty"
        raise ToolError(f"`old` {found} in {path}. Give a passage that occurs exactly once.")
    span = next(passage.finditer(text)).span(1)
    nearest = re.compile(line_end).search(text, span[0]) or re.search(line_end, text)
    try:
        written = new[head : len(new) - tail].replace("\n", nearest[0] if nearest else "\n").encode(codec)
    except UnicodeEncodeError as error:
        raise ToolError(
            f"Nothing was changed. {path} is saved as {codec}, which cannot hold {error.object[error.start]!r}. "
            "Write it another way, or save the whole file as UTF-8 with `write_file`."
        ) from None
    start, end = (len(text[:at].encode(codec, "surrogateescape")) for at in span)
    await shell.write(backend, path, data[:start] + written + data[end:])


def _codec(data: bytes) -> str:
    """One that takes a BOM for a character, and so neither drops nor adds one."""
    codec = encoding_of(data).removesuffix("-sig")
    order = "-le" if data.startswith(BOM_UTF16_LE) else "-be"
    return codec + order if codec in ("utf-16", "utf-32") else codec


def _decoded(data: bytes, codec: str, path: str) -> str:
    try:
        if "\0" not in (text := data.decode(codec, "surrogateescape")):
            return text
    except UnicodeDecodeError:
        pass
    raise ToolError(f"{path} is not a text file. Look at it with the shell.")


def _line_end(text: str) -> str:
    """As a pattern. Spreadsheets on a Mac still end lines with \\r alone."""
    return _LINE_END if "\n" in text else "\r"
