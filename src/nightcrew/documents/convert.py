"""The child process of `documents.read`. It answers with the content, or with the reason why there is none."""

import pickle
import resource
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from nightcrew.documents import OLD_OFFICE, PAGE_LIMIT, PDF, ZIP, Content, File, Pages, UnreadableError, signature

MEMORY_LIMIT = 2**30
Page = Callable[[], list[Content]]  # made only if it is asked for


def convert(data: bytes, name: str, wanted: Pages) -> list[Content]:
    pages = _open(data, name)
    if len(pages) > PAGE_LIMIT:
        raise UnreadableError(f"It has {len(pages):,} pages, and the limit is {PAGE_LIMIT:,}. Split it.")
    if wanted.first > len(pages):
        return [f"(the file ends at page {len(pages)})" if pages else "(empty file)"]
    content: list[Content] = []
    size = images = 0
    for number, page in enumerate(pages[wanted.first - 1 :], wanted.first):
        parts = page()
        size += sum(len(part.encode()) for part in parts if isinstance(part, str))
        images += sum(isinstance(part, File) for part in parts)
        if content and (number >= wanted.first + wanted.count or size > wanted.text_bytes or images > wanted.images):
            return [*content, wanted.more.replace("{page}", str(number))]
        content += [f"[page {number} of {len(pages)}]", *parts] if len(pages) > 1 else parts
    return content


def _open(data: bytes, name: str) -> Sequence[Page]:
    if (kind := signature(data)) == PDF:
        from nightcrew.documents import pdf

        return pdf.pages(data, name)
    if kind in (ZIP, OLD_OFFICE):
        from nightcrew.documents import office

        return office.pages(data, name)
    if kind == "image/heic":
        raise UnreadableError("It is a HEIC photo. Export it as JPEG.")
    from nightcrew.documents import images

    return images.pages(data, name)


def main() -> None:
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answer: list[Content] | str
    try:
        answer = convert(*pickle.load(sys.stdin.buffer))
    except UnreadableError as error:
        answer = str(error)
    except MemoryError:
        raise
    except Exception as error:
        answer = f"It is damaged ({str(error).partition(' <_io.')[0].rstrip('.')[:200]}). Get a new copy."
    pickle.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    main()
