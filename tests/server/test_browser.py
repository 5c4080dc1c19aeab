import re
import threading

import pytest
from playwright.sync_api import expect

from tests.server.conftest import press
from tests.server.scene import furnish
from tests.support.crew import eventually
from tests.support.http import Response, Server
from tests.support.model import Say, call

MARKUP = (
    '</textarea></pre></title>"\'><script>window.ran=1</script><img src=x onerror="window.ran=1" class=alien>'
    '<hx-partial hx-target="body">x</hx-partial><button class=alien data-call="POST /api/runs">{{ 7*7 }}</button>'
)


def test_a_job_is_created_edited_and_paused(page, crew):
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Name", exact=True).fill("café #1? ")
    page.get_by_label("Schedule").fill("30m")
    press(page, "Create job")
    expect(page.get_by_role("alert")).to_contain_text("Give it “Prompt” or “Script”.")
    page.keyboard.type("What is new?")
    expect(page.locator("#times")).to_contain_text("could mean once")
    press(page, "Create job")
    expect(page.get_by_role("alert")).to_contain_text("Write 'in 30m' or 'every 30m'")
    page.get_by_label("Schedule").fill("0 7 * * 1-5")
    expect(page.locator("#times")).to_contain_text(re.compile("07:00 on Monday through Friday.*07:00 UTC"))
    press(page, "Create job")

    page.get_by_role("link", name="Edit").click()
    before = crew.json("cron", "show", "café #1?")
    page.locator("[name=prompt]").fill("Two\nlines")
    press(page, "Save")
    expect(page.get_by_role("heading", level=1)).to_contain_text("active")
    assert crew.json("cron", "list") == [before | {"prompt": "Two\nlines"}]
    press(page, "Pause")
    expect(page.get_by_role("heading", level=1)).to_contain_text("paused")

    page.context.set_offline(True)
    press(page, "Resume")
    expect(page.locator("#toast")).to_contain_text("The daemon did not answer")
    page.context.set_offline(False)
    page.goto("/new-job")
    page.context.clear_cookies()
    page.get_by_label("Name", exact=True).fill("late")
    press(page, "Create job")
    expect(page.get_by_role("alert")).to_contain_text("You are signed out")


def test_a_second_tap_does_not_approve_the_next_call_too(asking, page, crew, api, model):
    model.follows(call("shell_exec", command="touch .made"), "Done.")
    for _ in range(2):
        api.post("/api/runs", json={"prompt": "Go."})
    eventually(lambda: len(crew.json("approvals", "list")) == 2)
    page.goto("/approvals")
    page.evaluate("""() => {
        const first = show;
        show = async (text) => {
            await first(text);
            if (window.tapped || document.querySelectorAll("article").length > 1) return;
            window.tapped = true;
            document.querySelector("article .primary").click();
        };
    }""")
    press(page.locator("article").first, "Approve")
    expect(page.locator("article")).to_have_count(1)
    eventually(lambda: page.evaluate("window.tapped"))
    press(page, "Deny")
    expect(page.locator("#settled .status").first).to_have_text("denied")


def test_a_run_is_watched_live_and_typing_is_left_alone(page, api, model):
    go_on = threading.Event()
    model.says(
        call("shell_exec", command="echo first"),
        lambda asked: go_on.wait(60) and call("spawn_subagent", prompt="Look closer."),
        "Closer.",
        "It is **fine**.",
        Say("Too late.", delay=600),
    )
    page.goto(f"/runs/{api.post('/api/runs', json={'prompt': 'How is it?'}).json()['id']}")
    page.locator(".call summary").click()
    reply = page.get_by_label("Reply")
    reply.press_sequentially("And th")
    go_on.set()
    expect(page.locator(".prose strong")).to_have_text("fine")
    expect(page.locator(".tree")).to_contain_text("Look closer.")
    expect(page.locator(".call pre").nth(1)).to_be_visible()
    page.keyboard.type("en?")
    expect(reply).to_have_value("And then?")
    press(page, "Send")
    eventually(lambda: "And then?" in model.last.of("user")[-1])
    expect(reply).to_have_value("")
    press(page, "Cancel")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def test_a_notices_link_leads_through_sign_in_to_the_approval(asking, stranger, crew, api, model):
    page, file = stranger, crew.work / ".settings"
    file.write_text("a = 1\nb = 2\n")
    model.says(
        call("edit_file", path=".settings", old="a = 1\nb = 2", new="a = 1\nb = 3"),
        call("shell_exec", command="touch always"),
        call("shell_exec", command="touch never"),
        call("ask_human", question="Which?", options=["Left", "Right"]),
        "Done.",
    )
    run = api.post("/api/runs", json={"prompt": "Edit.", "workdir": str(crew.work)}).json()
    [approval] = eventually(lambda: crew.json("approvals", "list"))
    page.goto(f"/approvals/{approval['id']}")
    page.get_by_label("Link or token").fill(crew.json("dashboard")["url"])
    press(page, "Sign in")
    expect(page.locator(".meta code")).to_have_text(".settings")
    expect(page.locator(".diff del")).to_have_text(["b = 2"])
    expect(page.locator(".diff ins")).to_have_text(["b = 3"])
    page.get_by_role("button", name="Approve").press("Control+Enter")  # which must not send the form, and deny
    press(page, "Approve")
    eventually(lambda: file.read_text() == "a = 1\nb = 3\n")

    page.goto("/approvals")
    press(page.locator("article", has_text="touch always"), "Always")
    page.locator("article", has_text="touch never").get_by_label("Why not").fill("Not today.")
    press(page, "Deny")
    press(page, "Right")
    assert crew.run_with("succeeded")["id"] == run["id"]
    assert "Not today." in model.last.results[2]
    assert "Right" in model.last.results[3]
    assert {path.name for path in crew.work.iterdir()} == {".settings", "always"}
    page.goto("/audit?q=touch+always&outcome=executed")
    expect(page.locator(".entry summary")).to_contain_text("By web")
    page.goto("/approvals")
    press(page, "Revoke")
    eventually(lambda: not crew.json("approvals", "grants"))


def test_a_card_is_dragged_to_ready_and_moved_on_by_keyboard(page):
    page.goto("/board")
    page.get_by_label("New card").fill("Tidy up")
    page.keyboard.press("Enter")
    page.locator("#lane-triage .card").drag_to(page.locator("#lane-ready"))
    expect(page.locator("#lane-review .card")).to_contain_text("Done.")
    page.locator(".card summary").press("Enter")
    page.get_by_role("button", name="Done").press("Enter")
    expect(page.locator("#lane-done .card summary")).to_be_focused()


def test_markup_from_a_model_or_a_stranger_stays_text(asking, page, crew, api, model):
    links = "[a](javascript:window.ran=1) [b](/signout) ![c](https://example.invalid/c.png) [d](data:text/html,x)"
    model.says(
        [call("memory_write", text=MARKUP), call("spawn_subagent", prompt=MARKUP), call("nothing", **{MARKUP: 1})],
        MARKUP,
        f"{MARKUP}\n\n{links}\n\n```{MARKUP}\n{MARKUP}\n```\n\n|a|\n|-:|\n|b|",
        [call("edit_file", path=f".{MARKUP}", old=MARKUP, new=MARKUP * 2)],
    )
    name = '"><img src=x class=alien>'
    api.post("/api/jobs", json={"name": name, "prompt": MARKUP, "webhook": True})
    run = api.post(f"/api/jobs/{name}/run").json()
    crew.run_with("succeeded", name)
    card = api.post("/api/board/tasks", json={"title": MARKUP, "body": MARKUP, "lane": "ready"}).json()
    eventually(lambda: crew.json("approvals", "list"))
    paths = ["/", "/runs", f"/jobs/{name}", f"/jobs/{name}/edit", "/approvals", "/board", f"/board/{card['id']}"]
    for path in [*paths, "/memory", "/audit", f"/runs/{run['id']}"]:
        assert page.goto(path).ok
        page.evaluate("refresh()")
        assert page.locator(".alien, main script, main img, hx-partial").count() == 0, path
        assert page.evaluate("window.ran") is None
        assert "<script>window.ran=1</script>" in page.locator("main").text_content(), path
    assert [link.get_attribute("href") for link in page.locator(".prose a").all()] == ["https://example.invalid/c.png"]


def test_a_page_of_another_site_cannot_act_for_one_who_is_signed_in(page, crew, api):
    api.post("/api/jobs", json={"name": "news", "prompt": "News?", "schedule": "@yearly"})

    class Neighbour(Server):
        """On another port of the same host, to which even a SameSite cookie makes no difference."""

        def handle(self, request):
            return Response(200, {})

    with Neighbour() as neighbour:
        page.goto(neighbour.url)
        page.set_content(f'<form method=post action="{crew.home.url}/api/jobs/news/pause"><button>Go</button></form>')
        with page.expect_response(re.compile("pause")) as answer:
            press(page, "Go")
    assert answer.value.status == 403
    assert crew.json("cron", "show", "news")["status"] == "active"


@pytest.mark.both_databases
def test_every_page_fits_a_phone_and_caps_and_memory_can_be_changed(page, crew):
    furnish(crew.home)
    page.set_viewport_size({"width": 360, "height": 700})
    sections = [link.get_attribute("href") for link in page.locator("nav a").all()]
    for path in [*sections, "/new-job", "/jobs/uptime-watch", f"/runs/{crew.run_with('failed')['id']}"]:
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    crew("cron", "remove", "backup-check")
    page.goto("/")
    expect(page.locator(".mark.bad")).to_have_count(3)
    page.get_by_role("link", name="backup-check", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs of backup-check")
    page.goto("/personas")
    overall = page.locator("#overall")
    overall.get_by_text("Change the caps").click()
    overall.get_by_label("A day").fill("lots")
    press(overall, "Save caps")
    expect(overall.get_by_label("A day")).to_be_focused()
    page.evaluate("shown = ''; refresh()")
    expect(overall.get_by_role("alert")).to_contain_text("A day, in USD: ")
    overall.get_by_label("A day").fill("7.5")
    overall.get_by_label("A month").fill("")
    press(overall, "Save caps")
    expect(overall.locator(".meter")).to_have_text([re.compile(r"of \$7\.5")])
    page.goto("/memory")
    press(page.locator("#version-1"), "Restore")
    expect(page.locator(".prose li")).to_have_text(["Deploys happen on Tuesdays."])
