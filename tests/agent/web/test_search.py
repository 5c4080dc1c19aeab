import json
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

from tests.support.crew import absent, eventually
from tests.support.http import Response
from tests.support.model import call
from tests.support.site import Site, page

KEY = "search-key-123456"
ADDRESS = "https://harbour.example/tides?day=1&x=2"
LISTED = f"[Tides & times]({ADDRESS})\nHigh water is at six."
BRIEFING = Path(__file__).parents[3] / "examples" / "news-briefing.yaml"


def asked_for(request):
    return parse_qs(urlsplit(request.path).query)["q"][0]


@pytest.fixture
def search(crew, model):
    def result_of(query, **settings):
        crew.configure(web_search=settings)
        model.says(call("web_search", query=query), "Done.")
        crew("run", "Go")
        return model.last.results[0]

    return result_of


@pytest.fixture(scope="module")
def searx(tmp_path_factory):
    """A real searx, and the site on loopback that is its only engine."""
    program, path = shutil.which("searx-run") or absent("searx"), tmp_path_factory.mktemp("searx") / "settings.yml"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Site() as engine:
        own = {"name": "own", "shortcut": "own", "engine": "json_engine", "search_url": engine.url + "/?q={query}"}
        own |= {"url_query": "url", "title_query": "title", "content_query": "text", "enable_http": True, "timeout": 20}
        settings = {
            "general": {"debug": False, "instance_name": "test"},
            "brand": {},
            "search": {"safe_search": 0, "autocomplete": "", "default_lang": "en", "ban_time_on_fail": 0},
            "server": {"port": port, "bind_address": "127.0.0.1", "secret_key": "test", "base_url": False},
            "ui": {"default_theme": "oscar", "default_locale": "en"},
            "outgoing": {"request_timeout": 20, "pool_connections": 1, "pool_maxsize": 1},
            "engines": [own],
            "locales": {"en": "English"},
            "doi_resolvers": {"own": engine.url},
            "default_doi_resolver": "own",
        }
        settings["search"]["max_ban_time_on_fail"] = 0
        settings["ui"] |= {f"{name}_path": f"/usr/share/python3-searx/{name}" for name in ("static", "templates")}
        settings["server"] |= {"image_proxy": False, "http_protocol_version": "1.0"}
        path.write_text(json.dumps(settings))
        url = f"http://127.0.0.1:{port}"

        def is_up():
            assert server.poll() is None
            with suppress(httpx2.TransportError):
                return httpx2.get(f"{url}/robots.txt")

        with subprocess.Popen([program], env={"SEARX_SETTINGS_PATH": str(path), "PATH": "/usr/bin"}) as server:
            try:
                eventually(is_up)
                yield {"provider": "searxng", "url": url}, engine
            finally:
                server.kill()


def test_the_briefing_example_searches_a_real_searx_and_reads_what_it_finds(crew, model, site, searx):
    settings, engine = searx
    crew.configure(web_search=settings)
    engine.pages["/"] = Response(body=[{"url": f"{site.url}/a", "title": "Python 4", "text": "It is out."}])
    site.pages["/a"] = page("<h1>Python 4</h1><p>It has braces.")
    (crew.path / "personas" / "default.toml").unlink()  # it must work with no approval from anyone
    assert [job["status"] for job in crew.json("cron", "import", BRIEFING)] == ["active"]
    model.follows(
        call("web_search", query="python release"),
        lambda asked: call("web_fetch", url=asked.results[0].partition("](")[2].partition(")")[0]),
        lambda asked: asked.results[1],
    )
    assert crew("cron", "run", "news-briefing").code == 0
    assert "It has braces." in (crew.work / "news.md").read_text()


def test_a_real_searx_tells_nothing_found_from_an_engine_that_refuses(search, searx):
    settings, engine = searx
    engine.pages["/"] = Response(body=[{"url": ADDRESS, "title": "Tides & times", "text": "High water is at six."}])
    assert search("潮 & tides #1", **settings) == LISTED
    assert asked_for(engine.seen[-1]) == "潮 & tides #1"
    engine.pages["/"] = Response(body=[])
    assert search("nothing", **settings) == "No results."
    engine.pages["/"] = Response(429, "Slow down")
    assert "Its engines failed: own" in search("tides", **settings)


def brave(request):
    if request.headers.get("x-subscription-token") != KEY:
        return Response(422, {"type": "ErrorResponse", "error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}})
    hit = {"title": "Tides &amp; times", "url": ADDRESS, "description": "High <strong>water</strong> is at six."}
    return Response(body={"type": "search"} | ({"web": {"results": [hit]}} if asked_for(request) == "tides" else {}))


def tavily(request):
    if request.headers.get("authorization") != f"Bearer {KEY}":
        return Response(401, {"detail": {"error": "Unauthorized: missing or invalid API key."}})
    hit = {"title": "Tides & times", "url": ADDRESS, "content": "High water\nis at six.", "raw_content": None}
    return Response(body={"answer": None, "results": [hit] * (request.json["query"] == "tides")})


@pytest.mark.parametrize(("provider", "path"), [(brave, "/res/v1/web/search"), (tavily, "/search")])
def test_a_provider_with_a_key(search, other, provider, path):
    settings = {"provider": provider.__name__, "url": other.url, "api_key": KEY}
    other.pages[path] = provider
    assert search("tides", **settings) == LISTED
    assert search("nothing", **settings) == "No results."
    assert "invalid" in search("tides", **settings | {"api_key": "wrong"}).lower()
    for answer, said in [
        (Response(429, f"Too many for {KEY}"), "rate limit is reached. Too many for [masked secret]"),
        (page("Are you a robot?"), "no list of results"),
        (Response(body={"error": "quota"}), "no list of results"),
        (Response(drops=True), "The search failed"),
    ]:
        other.pages[path] = answer
        assert said in search("tides", **settings)


def test_with_no_key_a_refusal_is_not_taken_for_no_results(search, other, monkeypatch):
    from ddgs.engines import ENGINES
    from ddgs.engines.mojeek import Mojeek

    monkeypatch.setitem(ENGINES, "text", {"own": type("Own", (Mojeek,), {"search_url": other.url})})
    monkeypatch.delenv("DDGS_PROXY")
    hit = f"<h2><a href='{ADDRESS}'>Tides &amp; times</a></h2><p class=s>High water is at six.</p>"
    other.pages["/"] = page(f"<ul class=results-standard><li>{hit}</li></ul>")
    assert search("tides") == LISTED
    other.pages["/"] = Response(429)
    assert "The search failed" in search("tides")


def test_search_can_be_off_and_half_a_setting_is_refused(crew, model):
    model.says("Done.")
    crew.configure(web_search={"provider": "none"})
    crew("run", "Go")
    assert [name for name in model.last.tools if "web" in name] == ["web_fetch"]
    for settings, said in [({"provider": "brave"}, "needs `api_key`"), ({"api_key": KEY}, "set `provider`")]:
        crew.configure(web_search=settings)
        assert said in crew("run", "Go").err
