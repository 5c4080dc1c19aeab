import asyncio
import subprocess
import sys

import pytest
from PIL import Image

from nightcrew import documents
from nightcrew.documents import Pages, UnreadableError
from tests.support.documents import docx, locked_pdf, opened, pdf, picture, xlsx, zipped


def read(data, name="file", **pages):
    return asyncio.run(documents.read(data, name, Pages(**pages)))


def test_a_pdf_comes_in_pages():
    book = pdf("One", "Two", "Three")
    assert read(book, first=2, count=1) == ["[page 2 of 3]", "Two", "[more follows, from offset 3]"]
    assert read(book, first=4) == ["(the file ends at page 3)"]


def test_a_pdf_gives_the_addresses_behind_its_words():
    address = "https://example.com/pay?id=7"
    assert read(pdf("Pay now\nor later", link=address)) == ["Pay now\nor later", f"[Pay now]({address})"]
    assert read(pdf(address, link=address)) == [address]


def test_a_scanned_page_comes_as_an_image():
    [page] = read(picture("PDF", (850, 1100)), "scan.pdf")
    assert (page.name, opened(page.data).getpixel((400, 400))[0] > 240) == ("scan.pdf, page 1", True)


def test_word_and_excel_come_as_text():
    assert read(docx("Grüße", "a_b * 2")) == ["Grüße\n\na_b * 2"]
    sheet = xlsx(A1="Item", B1="Price", A3="Tea, green", B3=0.1 + 0.2, A4="007", B4=12)
    assert read(sheet) == ['## Sheet: Sales\nItem,Price\n"Tea, green",0.3\n007,12']


def test_nothing_that_a_document_says_is_lost_without_a_word():
    assert read(pdf("Tea) Tj 150 0 Td (2) Tj 150 0 Td (3.50")) == ["Tea 2 3.50"]  # three cells of a table
    assert read(docx("Dear Ada", footer="IBAN DE12")) == ["[footer] IBAN DE12\nDear Ada"]
    assert "without their results" in read(xlsx(A1=2, B1="=A1*2"))[1]


def test_a_photo_is_turned_upright_scaled_and_stripped():
    (exif := Image.Exif())[0x0112] = 6
    seen = opened(read(picture("JPEG", (4000, 3000), exif=exif))[0].data)
    assert seen.width < seen.height <= 1568
    assert seen.width * seen.height <= 1_150_000
    assert not seen.getexif()


def test_what_is_transparent_becomes_white():
    assert opened(read(picture(mode="RGBA", colour=(0, 0, 0, 0)))[0].data).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("torn.pdf", lambda: pdf("One")[:60], "damaged"),
        ("torn.jpg", lambda: picture("JPEG", (900, 900))[:900], "damaged"),
        ("login.pdf", lambda: b"<html>Sign in</html>", "no PDF file"),
        ("empty.png", lambda: b"", "empty"),
        ("locked.pdf", locked_pdf, "password"),
        ("locked.docx", lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
        ("long.pdf", lambda: pdf(*["x"] * 2001), "2,001 pages"),
        ("bomb.docx", lambda: zipped({"word/document.xml": bytes(60_000_000)}), "unpacks"),
        ("corner.xlsx", lambda: xlsx(A1=1, XFD5000=2), "unpacks"),
        ("big.txt", lambda: bytes(documents.SIZE_LIMIT + 1), "50 MB"),
        ("code.zip", lambda: zipped({"a.py": ""}), "archive"),
        ("program", lambda: b"\x7fELF\0\0\0\x01" + bytes(range(256)), "not a text file"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, make, cause):
    with pytest.raises(UnreadableError, match=f"{name}.*{cause}"):
        read(make(), name)


def test_no_reader_is_imported_by_the_process_that_asks():
    code = (
        "import asyncio, sys, pkgutil; from nightcrew import app, documents;"
        "[*map(pkgutil.resolve_name, app.FEATURES)];"
        "asyncio.run(documents.read(sys.stdin.buffer.read(), 'scan.pdf'));"
        "print([name for name in ('PIL', 'pypdfium2', 'mammoth', 'python_calamine') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=picture("PDF")) == b"[]\n"
