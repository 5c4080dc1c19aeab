import pytest

from nightcrew.agent.web.pages import RENDER_HINT, as_markdown, decode

URL = "https://news.example/today/"
PROSE = "".join(
    f"<p>Paragraph {n} tells of the harbour, and of the boats that lay in it that year.</p>" for n in range(40)
)


def framed(html):
    menu = "<nav><a href=/about>About us</a> <a rel=next href=?page=2>Older</a></nav>"
    return f"<html><head><title>Harbour</title></head><body>{menu}{html}<footer>We use cookies</footer></body></html>"


def test_an_article_keeps_its_links_and_tables_and_loses_its_frame():
    table = "<table><tr><th>Boat</th><th>Tons</th></tr><tr><td>Ida</td><td>40</td></tr></table>"
    source = "<p>All this is from <a href='../a_b?x=1&amp;y=2'>the register</a>, which is kept in the town hall.</p>"
    related = "<div class=related><ul><li><a href=/ferry>The ferry</a></li></ul></div>"
    text = as_markdown(framed(f"<article>{PROSE}{table}{source}</article>{related}"), URL)
    assert text.startswith("# Harbour")
    assert all(f"Paragraph {n} " in text for n in range(40))
    assert text.count("[the register](https://news.example/a_b?x=1&y=2)") == 1
    assert "| Ida | 40 |" in text
    assert f"[Older]({URL}?page=2)" in text
    assert "[The ferry](https://news.example/ferry)" in text
    assert not any(noise in text for noise in ("cookies", "About us", RENDER_HINT))


def test_a_listing_keeps_every_entry():
    entries = "".join(f"<li><a href=s/{n}>Story number {n} of the day</a> {n} points</li>" for n in range(60))
    text = as_markdown(framed(f"<p>{'Welcome to the news of the harbour. ' * 12}</p><ul>{entries}</ul>"), URL)
    assert all(f"[Story number {n} of the day]({URL}s/{n}) {n} points" in text for n in range(60))


@pytest.mark.parametrize(
    "body", ["<div>Loading…</div>", "<div id=root></div>", "Wird geladen", f"{PROSE}<p>Loading..."]
)
def test_a_placeholder_tells_the_model_to_render(body):
    assert as_markdown(framed(f"{body}<script src=app.js></script>"), URL).startswith(RENDER_HINT)


def test_a_price_that_is_only_in_json_ld_is_kept():
    data = '<script type="application/ld+json">{"@type": "Offer",\n "name": "Caf\\u00e9", "price": 19.90}</script>'
    text = as_markdown(framed(f"<h1>Beans</h1>{data}"), URL)
    assert text.endswith('{"@type":"Offer","name":"Café","price":"19.90"}')
    assert RENDER_HINT not in text


@pytest.mark.parametrize(
    ("html", "shown"),
    [
        ("", ""),
        ("<meta http-equiv=Refresh content='0; URL=/new'>", "(https://news.example/new)"),
        ("<base href=/b/><a href=c>C</a><a href='http://['>Broken</a>", "[C](https://news.example/b/c)Broken"),
        ("<footer>Only this</footer>", "Only this"),
        ("<div>" * 3000 + "Deep", "Deep"),
        ("<b>" * 900 + "Deep", "Deep"),
        ("<?xml version='1.0' encoding='gbk'?><p>é\x01<script></script>\x0c", "é"),
    ],
    ids=range(7),
)
def test_odd_pages(html, shown):
    assert shown in as_markdown(html, URL)


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("ISO-8859-1", "cp1252", "“5 €”"),
        ("us-ascii", "cp1252", "café"),
        ("gb2312", "gb18030", "朱镕基 𠀀"),
        ("x-sjis", "cp932", "①髙橋"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("tis-620", "cp874", "ไทย…"),
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("latin1", "utf-8-sig", "A BOM wins: é"),
        ("utf-8", "utf-16", "A BOM wins: é"),
        ("rot13", "utf-8", "No such label: é"),
    ],
)
def test_a_label_is_read_as_a_browser_reads_it(label, codec, text):
    assert decode(text.encode(codec), label, is_html=True) == text
    assert decode(f'<meta charset="{label}">{text}'.encode(codec), None, is_html=True).endswith(text)


def test_a_wrong_byte_or_a_wrong_own_label_spoils_nothing_else():
    assert decode("é".encode() + b"\xff", "utf-8", is_html=False) == "é\ufffd"
    assert decode("<meta charset=utf-16>é".encode(), None, is_html=True).endswith("é")
    assert decode("<meta charset=gbk>é".encode(), "utf8", is_html=True).endswith("é")
