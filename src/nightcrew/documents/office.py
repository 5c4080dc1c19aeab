"""DOCX as Markdown and XLSX as CSV. Neither has pages of its own, so the text is cut into some."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO, StringIO
from xml.etree import ElementTree
from zipfile import ZipFile

from nightcrew.documents import OLD_OFFICE, SIZE_LIMIT, STAMP, Content, UnreadableError, signature

PAGE_CHARACTERS = 12_000
_NO_RESULT = re.compile(rb"</f>(<v ?/>|<v></v>)?</c>")
UNCALCULATED = "[Some formulas were saved without their results. Those cells show as empty.]"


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
        return _word(data, name, _margins(archive))
    if "xl" in folders:
        sheets = (archive.read(member) for member in archive.namelist() if member.startswith("xl/worksheets/"))
        warning = [UNCALCULATED] if any(map(_lacks_results, sheets)) else []
        return [partial(list, [text, *warning]) for text in _sheets(data)]
    raise UnreadableError("It is an archive, or a kind of file that is not read. Give an image, PDF, DOCX or XLSX.")


def _lacks_results(sheet: bytes) -> bool:
    """As when a program wrote it. A formula whose result is an empty text has the type `str`."""
    cells = (sheet[sheet.rfind(b"<c ", 0, end.start()) : end.start()] for end in _NO_RESULT.finditer(sheet))
    return any(b't="str"' not in cell for cell in cells)


def _margins(archive: ZipFile) -> list[str]:
    """Mammoth leaves out headers and footers, where a letter has its sender and bank."""
    found = []
    for member in archive.namelist():
        if kind := re.fullmatch(r"word/(header|footer)\d*\.xml", member):
            paragraphs = ElementTree.fromstring(archive.read(member)).iterfind(".//{*}p")
            lines = ("".join(_run_text(node) for node in each.iterfind(".//{*}r/*")).strip() for each in paragraphs)
            found += [f"[{kind[1]}] {line}" for line in lines if line]
    return list(dict.fromkeys(found))


def _run_text(node: ElementTree.Element) -> str:
    return {"t": node.text or "", "tab": "\t", "br": " "}.get(node.tag.rpartition("}")[2], "")


def _word(data: bytes, name: str, margins: list[str]) -> list[Callable[[], list[Content]]]:
    import mammoth  # type: ignore[import-untyped]
    from markdownify import markdownify

    pictures: list[bytes] = []

    def keep(picture: mammoth.documents.Image) -> dict[str, str]:
        with picture.open() as file:
            pictures.append(file.read())
        return {"src": "left-out"}

    html = mammoth.convert_to_html(BytesIO(data), convert_image=mammoth.images.img_element(keep)).value
    options = {"escape_asterisks": False, "escape_underscores": False, "table_infer_header": True}
    text = markdownify(html, heading_style="ATX", **options).strip()  # type: ignore[arg-type]
    found: list[Callable[[], list[Content]]] = [partial(list, [page]) for page in _cut("\n".join([*margins, text]))]
    if len(re.sub(r"!\[[^\]]*\]\(left-out\)", "", text)) < STAMP:
        from nightcrew.documents import images  # scans that were pasted in

        found += [page for picture in pictures if signature(picture) for page in images.pages(picture, name)]
    return found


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
