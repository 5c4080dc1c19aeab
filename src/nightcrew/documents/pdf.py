"""PDF: a page's text, and its picture where the text is not the whole of it."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial

import pypdfium2 as pdfium  # type: ignore[import-untyped]

from nightcrew.documents import STAMP, Content, UnreadableError


def pages(data: bytes, name: str) -> list[Callable[[], list[Content]]]:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise UnreadableError("It is locked with a password. Save a copy without one.") from None
        raise
    document.init_forms()
    return [partial(_page, document, index, name) for index in range(len(document))]


def _page(document: pdfium.PdfDocument, index: int, name: str) -> list[Content]:
    page = document[index]
    # Not `get_text_bounded`, which runs the cells of a table together. U+FFFE is a hyphen at a line's end.
    text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-\n").strip()
    parts: list[Content] = [text] if text else []
    if _is_filled_in(document, page) or (len(text) < STAMP and _is_drawn(page, bool(text))):
        from nightcrew.documents.images import fitted, scale_for

        picture = page.render(scale=scale_for(*page.get_size())).to_pil()
        parts.append(fitted(picture, f"{name}, page {index + 1}"))
    if links := dict.fromkeys(f"[{words}]({to})" for words, to in _links(document, page) if to not in text):
        parts.append("\n".join(links))
    page.close()
    return parts or ["(blank page)"]


def _links(document: pdfium.PdfDocument, page: pdfium.PdfPage) -> Iterator[tuple[str, str]]:
    """An address behind words, such as "Pay now", is no part of the page's text."""
    raw, text = pdfium.raw, page.get_textpage()
    at, link, box = ctypes.c_int(), raw.FPDF_LINK(), raw.FS_RECTF()
    while raw.FPDFLink_Enumerate(page, at, link):
        action = raw.FPDFLink_GetAction(link)
        if (size := raw.FPDFAction_GetURIPath(document, action, None, 0)) > 1:
            raw.FPDFAction_GetURIPath(document, action, address := ctypes.create_string_buffer(size), size)
            raw.FPDFLink_GetAnnotRect(link, box)
            words = text.get_text_bounded(box.left, box.bottom, box.right, box.top)
            yield " ".join(words.split()), address.value.decode(errors="replace")


def _is_filled_in(document: pdfium.PdfDocument, page: pdfium.PdfPage) -> bool:
    """What is typed into a form's fields is no part of the page's text."""
    return bool(document.get_formtype() and pdfium.raw.FPDFPage_GetAnnotCount(page))


def _is_drawn(page: pdfium.PdfPage, has_text: bool) -> bool:
    """Beside text, only a large picture counts, and a logo does not."""
    if not has_text:
        return any(True for _ in page.get_objects())
    sizes = (image.get_px_size() for image in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    return sum(width * height for width, height in sizes) > 500 * 500
