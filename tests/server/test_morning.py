"""What a person finds after a night, and does about it, in Chromium."""

import re
import threading
import time

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

from nightcrew.board import cards
from nightcrew.delivery.outbox import outbox
from nightcrew.jobs import jobs
from nightcrew.jobs.tables import items
from nightcrew.memory.store import Memory
from nightcrew.policy import audit
from nightcrew.runs.tables import runs
from tests.server.conftest import press
from tests.server.scene import furnish
from tests.support.crew import eventually
from tests.support.http import Response, Server
from tests.support.model import Say, call, error


class Receiver(Server):
    def handle(self, request):
        return Response(503 if "down" in request.path else 400, {})


def start(api, prompt="Go.", **options):
    return api.post("/api/runs", json={"prompt": prompt, **options}).json()["id"]


@pytest.mark.both_databases
def test_what_is_stuck_stays_on_the_overview_until_it_is_dealt_with(page, crew, api, model):
    with Receiver() as receiver:
        routes = ",".join(f"webhook:{receiver.url}/{name}" for name in ("down", *"abcdef"))
        job = jobs.add(crew.home, name="news", prompt="News?", schedule="@yearly", output=routes, on_failure="log")
        api.post("/api/jobs/news/run")
        eventually(lambda: sum(bool(each["error"]) for each in crew.json("deliveries", "list")) == 7)
        crew.home.db.execute(outbox.update().values(created_at=time.time() - 3 * 86400))
        aside = {"status": "aside", "text": "scan.pdf", "error": "Unreadable.", "aside_at": 1}
        crew.home.db.execute(items.insert().values(job_id=job.id, key="k", **aside))
        page.goto("/")
        expect(page.locator(".need", has_text="Result of news to webhook")).to_have_count(7)
        press(page.locator(".need", has_text="scan.pdf"), "Dismiss")
        press(page.locator(".need", has_text="/a "), "Dismiss")
        expect(page.locator(".need")).to_have_count(6)
        crew("cron", "edit", "news", "--output", "file:news.md")
        page.locator(".need", has_text="/b ").get_by_role("button", name="Send to file:").click()
        expect(page.locator(".need")).to_have_count(5)
        assert "Done." in (crew.work / "news.md").read_text()
        assert [each["job"] for each in crew.json("report")["undelivered"]] == ["news"] * 5


def test_a_run_that_waits_out_an_outage_is_listed_with_retry(page, crew, api, model):
    model.says(error(429, **{"Retry-After": "900"}), "Back.")
    api.post("/api/jobs", json={"name": "news", "prompt": "News?", "schedule": "@yearly"})
    api.post("/api/jobs/news/run")
    crew.run_with("waiting")
    page.goto("/jobs")
    press(page, "Run now")
    expect(page.locator("#toast")).to_contain_text("no second one")
    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    assert "Runs under way go on: 1" in page.questions[0]
    page.goto("/")
    press(page.locator(".need", has_text="news is held up"), "Retry")
    expect(page.locator("#needs")).to_contain_text("Nothing waits for you")
    assert crew.run_with("succeeded")["output"] == "Back."


def test_a_failure_is_marked_once_made_good_and_stays_until_then(crew, still_api):
    furnish(crew.home)
    assert {each["job"]: each["made_good"] for each in crew.json("report")["problems"]} == {
        "backup-check": False,
        "uptime-watch": True,
    }
    assert "made good" in still_api.get("/").text
    assert "backup-check failed, and" in still_api.get("/").text
    assert "Failed earlier" not in crew("report").out
    crew.home.db.execute(runs.update().values(finished_at=runs.c.finished_at - 3 * 86400))
    assert "backup-check failed, and" in still_api.get("/").text
    assert "backup-check: The check exited 1" in crew("report").out


def test_a_search_lives_in_the_address_and_survives_sign_in(stranger, crew, api, model):
    model.says("The pelican is <b>down</b>.", "All is well.")
    for prompt in ("First?", "Second?"):
        run = start(api, prompt)
        eventually(lambda run=run: api.get(f"/api/runs/{run}").json()["finished_at"])
    stranger.goto("/runs?q=pelican&status=succeeded&since=2020-01-01")
    stranger.get_by_label("Link or token").fill(crew.json("dashboard")["url"])
    press(stranger, "Sign in")
    expect(stranger.locator("#found .sub")).to_have_text(["The pelican is <b>down</b>."])
    expect(stranger.locator("mark")).to_have_text("pelican")
    stranger.get_by_label("Search").fill("")
    stranger.get_by_label("To", exact=True).fill("2020-02-01")
    press(stranger, "Find")
    expect(stranger.locator("#found")).to_contain_text("No run fits")


def test_a_reply_streams_and_no_typed_text_is_lost(page, crew, api, model):
    go_on = threading.Event()
    question = call("ask_human", question="Which?")
    model.says(Say("One two three four five six.", question.calls, halt=(16, go_on)), question, Say("Late.", delay=600))
    page.goto(f"/runs/{start(api)}")
    expect(page.locator("#draft")).to_contain_text("One two three")
    go_on.set()
    page.get_by_label("Your answer").fill("Ask Kim.")
    expect(page.locator("#draft")).to_be_hidden()
    press(page, "Decline")
    eventually(lambda: "Ask Kim." in str(model.last.results))
    expect(page.get_by_label("Your answer")).to_have_value("")
    expect(page.locator("#kept")).to_be_hidden()
    page.get_by_label("Your answer").fill("The left one")
    crew("approvals", "answer", crew.json("approvals", "list")[0]["id"], "Right")
    expect(page.locator("#kept textarea")).to_have_value("The left one")
    press(page, "Discard")

    reply = page.get_by_label("Reply", exact=True)
    reply.fill("And then?")
    press(page, "Send")
    expect(page.locator(".queued")).to_contain_text("And then?")
    press(page, "Cancel")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")
    page.context.clear_cookies()
    expect(page.locator("#offline")).to_contain_text("signed out")
    expect(reply).to_have_value("And then?")


def test_a_run_is_resumed_under_a_higher_cap_and_then_undone_and_forked(page, crew, api, model):
    Image.new("RGB", (40, 30)).save(crew.work / "chart.png")
    model.follows(call("write_file", path="a.txt", content="new\n"), call("attach_file", path="chart.png"), "Done.")
    run = start(api, workdir=str(crew.work), max_cost=0.000001)
    page.goto(f"/runs/{run}")
    expect(page.locator("#reply")).to_contain_text("cannot be resumed")
    expect(page.get_by_label("New limit")).to_have_value("1.00")
    press(page, "Resume")
    expect(page.locator("#changes ins")).to_have_text(["new"])
    page.locator("#files img").scroll_into_view_if_needed()
    expect(page.locator("#files img")).to_have_js_property("naturalWidth", 40)
    (crew.work / "a.txt").write_text("mine\n")
    press(page, "Undo")
    expect(page.get_by_role("alert")).to_contain_text("With “Undo the other files”")
    (crew.work / "a.txt").write_text("new\n")
    press(page, "Undo")
    expect(page.locator(".facts")).to_contain_text("Undo of")
    expect(page.locator("#reply")).to_have_count(0)
    assert not (crew.work / "a.txt").exists()
    page.goto(f"/runs/{run}")
    page.locator("#fork summary").click()
    page.get_by_label("Replies to keep").fill("2")
    press(page, "Start the fork")
    expect(page.locator(".facts")).to_contain_text("Fork of")


def test_a_rehearsals_options_are_accepted(asking, page, crew, api, model):
    model.follows(call("shell_exec", command="touch .made"), "Done.")
    job = {"name": "tidy", "prompt": "Tidy.", "schedule": "30 8 * * *", "timezone": "America/New_York"}
    api.post("/api/jobs", json=job | {"allow": ["shell_exec(make)"]})
    page.goto("/jobs/tidy")
    expect(page.locator("main aside")).to_contain_text(re.compile("08:30 E[SD]T"))
    press(page, "Rehearse")
    press(page, "Add them to tidy")
    expect(page.locator("#settings")).to_contain_text("shell_exec(make), shell_exec(touch")
    page.goto("/jobs/tidy/edit")
    page.get_by_label("Send the result to").fill("file:out.md")
    expect(page.locator("#paths")).to_contain_text(str(crew.path / "workspace/out.md"))


def test_the_job_form_opens_at_the_field_that_is_wrong(page, api):
    api.post("/api/jobs", json={"name": "news", "prompt": "News?", "schedule": "@yearly"})
    for label, wrong in {"Job to follow": "nobody", "Send alerts to": "log, notify:zip", "Hosts that": "a b"}.items():
        page.goto("/jobs/news/edit")
        page.get_by_text("More options").click()
        page.get_by_label(label).fill(wrong)
        page.get_by_text("More options").click()
        press(page, "Save")
        expect(page.get_by_label(label)).to_be_focused()
    expect(page.get_by_role("alert")).to_contain_text("Hosts that it may reach: 'a b'")


def test_a_failed_script_needs_you_at_once_and_is_not_repeated_unasked(page, crew, api):
    api.post("/api/jobs", json={"name": "sync", "script": "exit 3", "schedule": "@yearly"})
    run = api.post("/api/jobs/sync/run").json()["id"]
    page.goto("/")
    expect(page.locator(".need")).to_contain_text("sync failed, and")
    page.goto(f"/runs/{run}")
    press(page, "Resume")
    expect(page.locator(".ending .bad")).to_have_count(2)
    assert "from its first line" in page.questions[0]


def test_memory_is_edited_and_a_write_in_between_is_kept(page, crew):
    memory = Memory(crew.home)
    memory.write("- Old.", None, "agent")
    page.goto("/memory")
    page.locator("#editor summary").click()
    page.get_by_label("Memory, as plain text").fill("- Mended.\n")
    memory.write("- Later.", None, "agent")
    expect(page.locator(".prose")).to_contain_text("Later.")
    press(page, "Save")
    expect(page.locator(".prose li")).to_have_text(["Later.", "Mended."])
    press(page.locator("#version-1"), "Restore")
    expect(page.locator(".prose li")).to_have_text(["Old."])
    expect(page.get_by_label("Memory, as plain text")).to_have_value("- Old.\n")
    [question] = page.questions
    assert "- Later." in question


def test_a_failed_card_offers_resume_and_only_its_result_starts_what_follows(page, crew, api, model):
    model.says(error(400), "Done.")
    first, second = cards.add(crew.home, title="First", lane="ready"), cards.add(crew.home, title="Second")
    page.goto(f"/board/{second.id}")
    page.get_by_role("checkbox", name="First").check()
    press(page, "Save")
    page.locator("#lane-blocked .card").drag_to(page.locator("#lane-ready"))
    expect(page.locator(".heading .primary")).to_have_text("Resume")
    assert f"need-{first.id}" in api.get("/").text
    assert f"{first.id} First" in crew("report").out
    cards.update(crew.home, first.id, lane="archived")
    assert cards.unfinished(crew.home, cards.find(crew.home, second.id)) == [first.id]
    page.goto("/board")
    page.get_by_role("link", name="Archived cards").click()
    press(page, "Restore")
    expect(page.locator(".card")).to_have_count(0)
    cards.update(crew.home, first.id, lane="ready")
    eventually(lambda: cards.find(crew.home, first.id).lane == "review")
    cards.update(crew.home, first.id, lane="archived")
    assert cards.unfinished(crew.home, cards.find(crew.home, second.id)) == []


@pytest.mark.both_databases
def test_every_audit_row_and_every_card_can_be_reached(crew, still_api):
    with crew.home.db.write():
        for number in range(51):
            audit.record(
                crew.home, "shell_exec", {"command": f"café n{number}."}, "executed", run_id=None, client_id="a"
            )
            cards.add(crew.home, title=f"n{number}.")
    for path, beyond in (("/audit?q=café", "n0."), ("/board", "n50.")):
        first = still_api.get(path).text
        link = re.search(r'class="button[ a-z]*" href="(\?.*?)"', first)[1].replace("&amp;", "&")
        assert beyond not in first
        assert beyond in still_api.get(path.partition("?")[0] + link).text


def test_every_page_passes_axe_in_light_and_dark(asking, page, crew, api, model):
    furnish(crew.home)
    wide = Say("|a" * 200 + "\n" + "|-" * 200, call("shell_exec", command="seq 200").calls)
    model.follows(wide, call("shell_exec", command="touch .made"))
    run, card = start(api), cards.add(crew.home, title="Tidy")
    crew.run_with("waiting")
    paths = [link.get_attribute("href") for link in page.locator("nav a").all()]
    faults = []
    for number, path in enumerate([*paths, "/new-job", "/jobs/uptime-watch", f"/runs/{run}", f"/board/{card.id}"]):
        page.emulate_media(color_scheme=("light", "dark")[number % 2])
        page.goto(path)
        page.evaluate("document.querySelectorAll('.call').forEach((fold) => (fold.open = true))")
        faults += [(path, each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]]
    assert not faults, faults
