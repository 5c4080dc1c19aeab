import re
import subprocess
import sys
from pathlib import Path

from docs.generate import pages
from tests.support.model import call

ROOT = Path(__file__).parents[1]


def test_the_reference_pages_are_fresh():
    for path, text in pages().items():
        assert path.read_text() == text, "Run `python -m docs.generate`."


def test_every_page_is_in_the_index():
    index = ROOT / "docs/README.md"
    assert [page.name for page in ROOT.glob("docs/*.md") if f"({page.name})" not in index.read_text()] == [index.name]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    return [
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(page))
    ]


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


def test_the_python_example_runs(crew, model):
    model.says(call("stock", item="bolts"), lambda asked: f"There are {asked.results[0]}.", "Oui.")
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())[1]
    printed = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("succeeded There are 40.")
    assert [job["name"] for job in crew.json("cron", "list")] == ["standup"]


def test_an_installed_plugin_reaches_the_command_line(crew, model, chats):
    channel = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())[1]
    (crew.work / "pager.py").write_text(channel)
    crew.configure(channels={"oncall": {"type": "pager", "token": "t", "api_url": chats.url}})
    (crew.work / "warehouse.py").write_text("import nightcrew\n@nightcrew.tool\ndef stock(**_):\n    return 40\n")
    (info := crew.work / "warehouse-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: warehouse\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[nightcrew.tools]\nstock = warehouse:stock\n[nightcrew.channels]\npager = pager:PagerChannel\n"
    )
    model.says(call("stock"), "Done.")
    assert crew.spawn("run", "Go", "--output", "notify:oncall").wait(120) == 0
    assert chats.hooks[0].json["text"].endswith("Done.")
    assert model.last.results == ["40"]


def test_a_broken_plugin_is_named(crew, monkeypatch):
    installed = {"tool": {"stock": "no_such:stock", "plain": "os:getcwd"}, "backend": {"jail": "no_such:Jail"}}
    monkeypatch.setattr("nightcrew.registry._installed", lambda kind: installed.get(kind, {}))
    assert "plugin tool 'stock' (no_such:stock) cannot be loaded" in crew("run", "Go").err
    assert "plugin backend 'jail'" in crew.json("backends", "test", "jail")["detail"]
    found = crew("doctor").out
    assert "'plain' is not a tool" in found
    assert "plugin tool 'stock'" in found


def test_a_plugin_cannot_take_a_built_in_name_and_does_not_stop_the_daemon(crew):
    (crew.work / "mine.py").write_text("import nightcrew\n@nightcrew.tool\ndef read_file():\n    pass\n")
    (info := crew.work / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nightcrew.tools]\nread_file = mine:read_file\n")
    assert "'read_file' exists already" in crew.spawn("run", "Go").communicate()[1]
    assert crew.daemon().poll() is None
