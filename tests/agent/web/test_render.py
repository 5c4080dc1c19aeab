import re
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.crew import absent
from tests.support.http import Response
from tests.support.model import call
from tests.support.site import moved, page

SHOP = """<div id=root>Loading…</div><script>
fetch("price", {method: "POST", body: "beans"}).then(got => got.text()).then(price => setTimeout(() =>
    root.innerHTML = `Beans cost ${price}. <a href=more>More</a>`, 300))
</script>"""
PRYING = """<p>Here</p><iframe src="OTHER/frame"></iframe><script src="/away"></script>
<link rel=preconnect href="OTHER"><link rel=prefetch href="OTHER/early"><script>
fetch("OTHER/fetch"); navigator.sendBeacon("OTHER/beacon"); new WebSocket("OTHER".replace("http", "ws"))
new Worker(URL.createObjectURL(new Blob([`fetch("OTHER/worker"); new WebSocket("OTHER".replace("http", "ws"))`])))
</script>"""


@pytest.fixture(autouse=True)
def _chromium():
    shutil.which("chromium") or absent("chromium")


def test_a_page_that_its_script_fills(site, fetch):
    site.pages |= {"/": moved("/shop/"), "/shop/": page(SHOP, **{"Set-Cookie": "seen=1"})}
    site.pages["/shop/price"] = lambda asked: Response(body=f"4 € ({asked.raw.decode()}, {asked.headers['cookie']})")
    assert "render=true" in fetch(site.url)
    assert fetch(site.url, render=True) == f"Beans cost 4 € (beans, seen=1). [More]({site.url}/shop/more)"


def test_each_request_of_the_page_is_guarded(site, other, fetch):
    site.pages |= {"/": page(PRYING.replace("OTHER", other.url)), "/away": moved(f"{other.url}/script")}
    result = fetch(site.url, render=True)
    assert result.startswith("Here")
    assert "Refused" in result
    assert other.seen == []


def test_a_missing_browser_is_named(site, fetch, monkeypatch):
    site.pages["/"] = page(SHOP)
    monkeypatch.setattr("nightcrew.agent.web.browser._PROGRAMS", ())
    assert "needs Chromium" in fetch(site.url, render=True)


@pytest.mark.slow
def test_playwrights_mcp_server_fills_a_form_as_the_docs_set_it_up(crew, model, site):
    text = (Path(__file__).parents[3] / "docs/web.md").read_text()
    [server] = YAML().load(re.search(r"(?s)```yaml\n(mcp_servers:.*?)```", text)[1])["mcp_servers"].values()
    shutil.which("npx") or absent("npm")
    subprocess.run([server["command"], *server["args"][:2], "--version"], check=True)  # the download is not timed
    server["args"] += ["--no-sandbox", "--output-dir", str(crew.work)]
    crew.configure(mcp_servers={"web": {**server, "cwd": str(crew.work)}})
    site.pages["/"] = page("<form action=/order><input name=item><button>Order</button></form>")
    site.pages["/order"] = page("<h1>Thank you</h1>")
    model.says(
        call("web_browser_navigate", url=site.url),
        call("web_browser_type", target="input", text="beans"),
        call("web_browser_click", target="button"),
        call("web_browser_snapshot"),
        "Done.",
    )
    assert crew("run", "Order beans").code == 0
    assert "/order?item=beans" in [request.path for request in site.seen], model.last.results
    assert "Thank you" in model.last.results[-1]
