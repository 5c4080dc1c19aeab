"""Small documents, written by hand so that no reader's own library makes them."""

import base64
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

from PIL import Image

OFFICE = "http://schemas.openxmlformats.org"


def picture(kind="PNG", size=(40, 30), colour="red", mode="RGB", **options):
    Image.new(mode, size, colour).save(saved := BytesIO(), kind, **options)
    return saved.getvalue()


def opened(data):
    return Image.open(BytesIO(data))


def images_in(asked):
    """The pictures in a request to the scripted model."""
    parts = (
        part for message in asked["messages"] if isinstance(message["content"], list) for part in message["content"]
    )
    return [opened(base64.b64decode(part["image_url"]["url"].split(",")[1])) for part in parts if "image_url" in part]


def pdf(*pages, trailer="", link=""):
    """`link` lies behind the first line of each page."""
    annots = link and f"/Annots[<</Subtype/Link/Rect[50 748 300 760]/A<</S/URI/URI({link})>>>>]"
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    for page in pages:
        drawn = f"BT /F 10 Tf 12 TL 50 750 Td {''.join(f'({line}) Tj T* ' for line in page.splitlines())}ET"
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
        objects.append(
            f"<</Type/Page{annots}/Parent 2 0 R/Contents {len(objects)} 0 R/Resources<</Font<</F 3 0 R>>>>>>"
        )
    kids = " ".join(f"{5 + 2 * index} 0 R" for index in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 612 792]>>"
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    end = f"trailer<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\nstartxref\n{len(body)}\n%%EOF"
    return (body + table + end).encode("latin-1")


def locked_pdf():
    return pdf("Secret", trailer=f"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>")


def zipped(members):
    with ZipFile(saved := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return saved.getvalue()


def docx(*paragraphs, footer=""):
    body = "".join(f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>" for text in paragraphs)
    document = f'<w:document xmlns:w="{OFFICE}/wordprocessingml/2006/main"><w:body>{body}</w:body></w:document>'
    below = f'<ftr xmlns="{OFFICE}/wordprocessingml/2006/main"><p><r><t>{footer}</t></r></p></ftr>'
    return zipped({"word/document.xml": document, "word/footer1.xml": below})


def xlsx(**cells):
    """One sheet, Sales, from cells such as A1="Name"."""
    rows = "".join(
        f'<row><c r="{at}" t="inlineStr"><is><t>{value}</t></is></c></row>'
        if isinstance(value, str) and not value.startswith("=")
        else f'<row><c r="{at}"><f>{value[1:]}</f><v/></c></row>'
        if isinstance(value, str)
        else f'<row><c r="{at}"><v>{value}</v></c></row>'
        for at, value in cells.items()
    )
    kinds = f"{OFFICE}/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="r1" Type="{}" Target="{}"/></Relationships>'
    sheets = '<sheets><sheet name="Sales" sheetId="1" r:id="r1"/></sheets>'
    return zipped(
        {
            "_rels/.rels": link.format(f"{kinds}/officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f'<workbook xmlns:r="{kinds}">{sheets}</workbook>',
            "xl/_rels/workbook.xml.rels": link.format(f"{kinds}/worksheet", "worksheets/sheet1.xml"),
            "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        }
    )
