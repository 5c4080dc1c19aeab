"""A page as Markdown: its main text, with its links."""

import json
import re
import warnings
from contextlib import suppress
from copy import deepcopy
from urllib.parse import urldefrag, urljoin

import webencodings
from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from lxml.html import HtmlElement, HTMLParser, document_fromstring, tostring
from lxml.html.builder import A
from markdownify import MarkdownConverter

from nightcrew.text import encoding_of

with warnings.catch_warnings(action="ignore"):  # about SOCKS, for a downloader that is not used
    import trafilatura

RENDER_HINT = "[This page may be filled in by its scripts. If what you need is missing, fetch it with render=true.]"
_NEARLY_EMPTY = 200
_UNSEEN = "//*[self::script or self::style or self::svg or self::template or self::noscript or self::title]"
_FRAME = """/*//*[self::nav or @role='navigation' or @role='banner' or @role='contentinfo'
    or (self::footer or self::aside) and not(ancestor::main or ancestor::article)]"""
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # which lxml refuses
_PLACEHOLDER = re.compile(r"(?i)^\W*(loading|please wait)\b.{0,30}$|(enable|requires?) javascript")


def decode(body: bytes, label: str | None, *, is_html: bool) -> str:
    """In a browser's order: a BOM, the header's label, the page's own, and then a guess."""
    own = webencodings.lookup(EncodingDetector.find_declared_encoding(body, is_html) or "")
    if own and own.name.startswith("utf-16"):  # it could not have been read if it were
        own = webencodings.UTF8
    if encoding := webencodings.lookup(label or "") or own:
        return str(webencodings.decode(body, "gb18030" if encoding.name == "gbk" else encoding)[0])
    return body.decode(encoding_of(body), errors="replace")


def as_markdown(html: str, url: str, *, rendered: bool = False) -> str:
    parser = HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    page = document_fromstring(_CONTROL.sub(" ", f"{html}<p>").encode(errors="replace"), parser)
    if any(error.level_name == "FATAL" for error in parser.error_log):  # too deep, from tags that are never closed
        return BeautifulSoup(html, "lxml").get_text("\n", strip=True)
    title = " ".join(page.xpath("string(//title[not(ancestor::svg)])").split())
    data = [_compact(script.text or "") for script in page.xpath("//script[contains(@type, 'ld+json')]")]
    scripted = not rendered and page.xpath("boolean(//script[not(contains(@type, 'json'))])")
    _make_links_whole(page, url)
    onward = page.xpath("//a[@href][contains(@rel, 'next')]")
    _drop(page, _UNSEEN)
    if (bare := _drop(deepcopy(page), _FRAME)).text_content().strip():
        page = bare

    links = {link.get("href"): " ".join(link.text_content().split()) for link in page.xpath("//a[@href]") + onward}
    text = _main_text(page, url)
    shown = set(re.findall(r"\]\(<?([^\s>]{1,2000}?)>?\)(?!\))", text))
    others = [f"- [{words}]({href})" for href, words in links.items() if words and href not in shown]
    pieces = [piece.strip() for piece in page.itertext()]
    unfilled = sum(map(len, pieces)) < _NEARLY_EMPTY or any(map(_PLACEHOLDER.search, pieces))
    parts = [
        RENDER_HINT if scripted and unfilled else "",
        f"# {title}" if title and title not in text[:500] else "",
        text,
        "\n".join(["Other links:", *others]) if others else "",
        "\n".join(["Structured data (JSON-LD):", *data]) if data else "",
    ]
    return "\n\n".join(filter(None, parts))


def _drop(page: HtmlElement, path: str) -> HtmlElement:
    for element in page.xpath(path):
        element.drop_tree()
    return page


def _main_text(page: HtmlElement, url: str) -> str:
    """An extractor looks for an article. Of a listing, a shop or a status page it would drop the most."""
    html = tostring(page, encoding="unicode")
    article = trafilatura.extract(html, url, output_format="markdown", include_links=True, favor_recall=True, fast=True)
    if article and _letters(re.sub(r"\]\(\S{,2000}\)", "", article)) >= max(
        _letters(page.text_content()) * 2 / 3, 1000
    ):
        return article.replace("\\_", "_")  # or a bare address could not be fetched as it stands
    converter = MarkdownConverter(heading_style="ATX", strip=["img"], escape_underscores=False, autolinks=False)
    try:
        return re.sub(r"\n{3,}", "\n\n", converter.convert_soup(BeautifulSoup(html, "lxml"))).strip()
    except RecursionError:
        return "\n".join(filter(None, map(str.strip, page.itertext())))


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _make_links_whole(page: HtmlElement, url: str) -> None:
    """So that each can be fetched as it stands. One that leads nowhere else becomes plain text."""
    base = url
    with suppress(ValueError):
        base = urljoin(url, page.xpath("string(//base/@href)"))
    for refresh in page.xpath("//meta[@http-equiv][not(ancestor::noscript)]/@content"):
        if moved := re.match(r"""(?i)[\d\s;]+url\s*=\s*['"]?([^'"]+)""", refresh):
            page.append(A("This page has moved", href=moved[1]))
    for link in page.xpath("//a[@href]"):
        href = link.attrib.pop("href").strip()
        link.attrib.pop("title", None)
        with suppress(ValueError):
            whole = urljoin(base, href).replace(" ", "%20")
            if whole.startswith(("http:", "https:", "mailto:")) and urldefrag(whole).url != url:
                link.set("href", whole)


def _compact(data: str) -> str:
    try:
        return json.dumps(json.loads(data, parse_float=str), ensure_ascii=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        return " ".join(data.split())
