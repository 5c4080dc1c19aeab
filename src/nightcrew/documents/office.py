"""DOCX as Markdown and XLSX as CSV. Neither has pages of its own, so the text is cut into some."""

import csv
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO, StringIO
from zipfile import ZipFile

from nightcrew.documents import OLD_OFFICE, SIZE_LIMIT, Content, UnreadableError, signature

PAGE_CHARACTERS = 12_000


def pages(data: bytes, name: str) -> list[Callable[[], list[Content]]]:
    if signature(data) == OLD_OFFICE:
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise UnreadableError("It is locked with a password. Save a copy without one.")
        raise UnreadableError("It is in an old Office format. Save it as DOCX, XLSX or PDF.")
    archive = ZipFile(BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > SIZE_LIMIT:
        raise UnreadableError("It unpacks to more than the limit of 50 MB. Split it.")
    folders = {member.partition("/")[0] for member in archive.namelist()}
    if "word" in folders:
        return _word(data, name)
    if "xl" in folders:
        return [partial(list, [text]) for text in _sheets(data)]
    raise UnreadableError("It is an archive, or a kind of file that is not read. Give an image, PDF, DOCX or XLSX.")


def _word(data: bytes, name: str) -> list[Callable[[], list[Content]]]:
    import mammoth  # type: ignore[import-untyped]
    from markdownify import markdownify

    pictures: list[bytes] = []

    def keep(picture: mammoth.documents.Image) -> dict[str, str]:
        with picture.open() as file:
            pictures.append(file.read())
        return {"src": "picture"}

    html = mammoth.convert_to_html(BytesIO(data), convert_image=mammoth.images.img_element(keep)).value
    options = {"escape_asterisks": False, "escape_underscores": False, "table_infer_header": True}
    text = markdownify(html, heading_style="ATX", **options).strip()  # type: ignore[arg-type]
    if pictures and all(line.endswith("](picture)") and line.startswith("![") for line in text.split("\n") if line):
        from nightcrew.documents import images  # scans that were pasted in

        return [page for picture in pictures for page in images.pages(picture, name)]
    return [partial(list, [page]) for page in _cut(text)]


def _sheets(data: bytes) -> Iterator[str]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(BytesIO(data))
    for name in book.sheet_names:
        writer = csv.writer(table := StringIO(), lineterminator="\n")
        for row in book.get_sheet_by_name(name).to_python():
            if any(cell != "" for cell in row):
                writer.writerow(f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row)
        for number, page in enumerate(_cut(table.getvalue())):
            yield f"## Sheet: {name}{' (continued)' if number else ''}\n{page}"


def _cut(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + PAGE_CHARACTERS
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or end
        yield text[start:end].strip("\n")
        start = end
