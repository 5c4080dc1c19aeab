import gzip

import pytest

from nightcrew.agent.tools.web import is_public
from tests.support.http import Response, Server
from tests.support.model import call

HTML = {"Content-Type": "text/html; charset=utf-8"}


class Site(Server):
    def __init__(self):
        super().__init__()
        self.pages, self.seen = {}, []

    def handle(self, request):
        self.seen.append(request.path)
        return self.pages.get(request.path, Response(404, "No such page"))


@pytest.fixture
def site(crew):
    with Site() as server:
        crew.configure(web_fetch={"allow_private": [f"127.0.0.1:{server.port}"]})
        yield server


@pytest.fixture
def fetch(crew, model):
    def result_of(url):
        model.says(call("web_fetch", url=url), "Done.")
        crew("run", "Go")
        return model.last.results[0]

    return result_of


def test_a_page_comes_as_markdown_after_a_redirect(site, fetch):
    site.pages["/old"] = Response(302, headers={"Location": "/new"})
    site.pages["/new"] = Response(body="<script>x()</script><h1>Café</h1><a href='/a'>link</a>", headers=HTML)
    assert fetch(f"{site.url}/old") == "# Café\n\n[link](/a)"


def test_loopback_is_refused_unless_allowed_after_a_redirect_too(site, fetch):
    with Site() as other:
        site.pages["/"] = Response(302, headers={"Location": other.url})
        for url in (other.url, f"http://localhost:{other.port}/", f"{site.url}/"):
            assert "Refused" in fetch(url)
        assert other.seen == []


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "169.254.0.1", "100.64.0.1", "::1", "::ffff:127.0.0.1", "fd00::1", "0.0.0.0"]
)
def test_which_addresses_are_private(address):
    assert not is_public(address)


def test_a_page_that_unpacks_to_far_too_much_is_bounded(site, fetch):
    site.pages["/"] = Response(body=gzip.compress(b"a" * 50_000_000, 1), headers={"Content-Encoding": "gzip"})
    result = fetch(site.url)
    assert len(result) < 41_000
    assert result.endswith("download limit]")


def test_what_is_no_page_is_an_error_in_words(site, fetch):
    site.pages["/photo"] = Response(body=b"\x89PNG", headers={"Content-Type": "image/png"})
    site.pages["/loop"] = Response(302, headers={"Location": "/loop"})
    assert "image/png" in fetch(f"{site.url}/photo")
    assert "404" in fetch(f"{site.url}/gone")
    assert "redirects more than" in fetch(f"{site.url}/loop")
    assert "Only http" in fetch("file:///notes.txt")


@pytest.mark.parametrize("entry", ["http://nas.local", "10.0.0.0/8", "*.local"])
def test_an_entry_that_would_allow_nothing_is_refused(crew, entry):
    crew.configure(web_fetch={"allow_private": [entry]})
    refused = crew("run", "Go")
    assert (refused.code, f"'{entry}' is no host" in refused.err) == (2, True)
