import gzip
import json
import re

import pytest

from nightcrew.agent.web.client import is_public
from tests.support.documents import docx, pdf, picture
from tests.support.http import Response
from tests.support.model import call
from tests.support.site import moved, page

TOKEN = "plainwords"


def test_a_page_comes_as_markdown_after_a_redirect(site, fetch):
    site.pages["/old"] = moved("/new")
    site.pages["/new"] = page("<style>p {}</style><h1>Café</h1><a href='/a'>link</a>")
    assert fetch(f"{site.url}/old") == f"# Café\n\n[link]({site.url}/a)"


def test_loopback_is_refused_unless_allowed_after_a_redirect_too(site, other, fetch, names):
    site.pages["/"], names["inside.example"] = moved(other.url), "127.0.0.1"
    for url in (other.url, f"http://localhost:{other.port}/", f"http://inside.example:{other.port}", site.url):
        assert "Refused" in fetch(url)
    assert other.seen == []


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "169.254.0.1", "100.64.0.1", "::1", "::ffff:127.0.0.1", "fd00::1", "0.0.0.0"]
)
def test_which_addresses_are_private(address):
    assert not is_public(address)


def test_a_proxy_resolves_names_and_is_asked_for_nothing_private(site, other, fetch, names, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", other.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    names["inside.example"] = "127.0.0.1"
    other.pages["http://news.example/a"] = page("Through the proxy")
    other.pages["http://news.example/b"] = moved("http://wiki/")
    site.pages["/"] = page("Direct")
    assert (fetch("http://news.example/a"), fetch(site.url)) == ("Through the proxy", "Direct")
    for host in ("localhost.", "a.localhost", "nas.LOCAL", "db.internal.", "inside.example", "127.1", "[::1]"):
        assert "Refused" in fetch(f"http://{host}:{other.port}/")
    assert "Refused" in fetch("http://news.example/b")
    assert [request.path for request in other.seen] == [*other.pages]


def test_headers_go_to_their_host_alone_and_the_model_never_sees_them(crew, model, site, other, fetch):
    with (crew.path / ".env").open("a") as file:
        file.write(f"SHOP={TOKEN}\n")
    headers = {"127.0.0.1": {"X-Shop": "${SHOP}", "Accept": "application/json"}, "API.example": {"X-Shop": "${SHOP}"}}
    crew.configure(web_fetch={"allow_private": [site.host, other.host], "headers": headers})
    site.pages["/echo"] = lambda request: Response(body=request.headers)
    site.pages["/away"], other.pages["/"] = moved(other.url), page("Elsewhere")
    assert {"x-shop": "[masked secret]", "accept": "application/json"}.items() <= json.loads(
        fetch(f"{site.url}/echo")
    ).items()
    assert fetch(f"{site.url}/away") == "Elsewhere"
    assert [request.headers.get("x-shop") for request in site.seen + other.seen] == [TOKEN, TOKEN, None]
    assert "only over https" in fetch("http://api.example/")
    assert TOKEN not in json.dumps(model.requests)


def test_a_page_that_unpacks_to_far_too_much_is_bounded(site, fetch):
    site.pages["/"] = Response(body=gzip.compress(b"a" * 50_000_000, 1), headers={"Content-Encoding": "gzip"})
    result = fetch(site.url)
    assert len(result) < 41_000
    assert result.endswith("download limit]")


def test_what_is_no_page_is_an_error_in_words(site, fetch):
    site.pages["/song"] = Response(body=b"ID3\0\0\xff", headers={"Content-Type": "audio/mpeg"})
    site.pages["/loop"] = moved("/loop")
    assert "audio/mpeg" in fetch(f"{site.url}/song")
    assert "404" in fetch(f"{site.url}/gone")
    assert "redirects more than" in fetch(f"{site.url}/loop")
    assert "Only http" in fetch("file:///notes.txt")
    assert "Cannot fetch" in fetch("http://nowhere.example/")


@pytest.mark.parametrize("entry", ["http://nas.local", "10.0.0.0/8", "*.local"])
def test_an_entry_that_would_allow_nothing_is_refused(crew, entry):
    for settings in ({"allow_private": [entry]}, {"headers": {entry: {"A": "b"}}}):
        crew.configure(web_fetch=settings)
        refused = crew("run", "Go")
        assert (refused.code, f"'{entry}' is no host" in refused.err) == (2, True)


def test_a_long_article_can_be_read_whole(crew, model, site):
    site.pages["/"] = page("".join(f"<p>Paragraph {n}. {'It goes on and on. ' * 20}</p>" for n in range(200)))

    def read_on(asked):
        name, offset = re.search(r'output_read\(id="(\w+)", offset=(\d+)\)', asked.results[0]).groups()
        return call("output_read", id=name, offset=int(offset), find="Paragraph 100.")

    model.says(call("web_fetch", url=site.url), read_on, "Done.")
    crew("run", "Go")
    assert ["Paragraph 100. It goes" in result for result in model.last.results] == [False, True]


def test_documents_and_images_are_known_by_their_bytes(site, fetch, model):
    site.pages["/get"] = page(pdf("First page", "Second page"))
    site.pages["/a.docx"] = Response(body=docx("Dear all"), headers={"Content-Type": "application/octet-stream"})
    site.pages["/a.csv"] = Response(body="a,é", headers={"Content-Type": "application/octet-stream"})
    site.pages["/photo"] = Response(body=picture(), headers={"Content-Type": "image/png"})
    assert re.findall(r"\w+ page", fetch(f"{site.url}/get", offset=2)) == ["Second page"]
    assert "Dear all" in fetch(f"{site.url}/a.docx")
    assert fetch(f"{site.url}/a.csv") == "a,é"
    assert "photo" in fetch(f"{site.url}/photo")
