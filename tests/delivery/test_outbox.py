import asyncio
import threading
import time

import pytest
import time_machine

from nightcrew.delivery import outbox, sender
from nightcrew.delivery.channels import Message, http, webhook
from nightcrew.delivery.routes import Route
from nightcrew.runs import dispatch
from tests.support.chats import TELEGRAM_TOKEN, telegram_error
from tests.support.crew import eventually
from tests.support.http import Response
from tests.support.running import drive

THREE_PARTS = "\n".join(letter * 4000 for letter in "abc")


def statuses(run):
    return {delivery["target"]: delivery["status"] for delivery in run["deliveries"]}


@pytest.mark.both_databases
def test_a_foreground_run_delivers_to_every_route_before_it_exits(crew, chats, model):
    model.says("The result.")
    routes = f"notify:telegram,discord,slack:#dev-alerts,log,memory,file:out/result.md,webhook:{chats.url}/hook"
    run = crew.json("run", "Go", "--output", routes)
    assert list(statuses(run).values()) == ["sent"] * 7
    assert (chats.telegram[0]["text"], chats.discord[0]["content"]) == ("The result.", "The result.")
    assert chats.slack[0]["channel"] == "#dev-alerts"
    assert (chats.hooks[0].json["output"], chats.hooks[0].json["run_id"]) == ("The result.", run["id"])
    assert "The result." in (crew.work / "out/result.md").read_text()
    assert "The result." in crew("memory", "show").out


def test_a_file_is_appended_to_and_gets_no_answer_to_a_reply(crew, model):
    (crew.work / "result.md").write_text("Mine")
    model.says("First.", "Second.")
    run = crew.json("run", "Go", "--output", "file:result.md")
    crew("runs", "reply", run["id"], "More")
    lines = (crew.work / "result.md").read_text().splitlines()
    assert [line for line in lines if line and not line.startswith("## ")] == ["Mine", "First."]


@pytest.mark.both_databases
def test_a_502_that_outlasts_the_daemon_ends_in_one_message(crew, chats, model):
    chats.fault = lambda request: Response(502, "<html>Bad Gateway</html>")
    first = crew.daemon()
    crew("cron", "add", "--name", "j", "--schedule", "in 1s", "--prompt", "Go", "--output", "notify:telegram")
    eventually(lambda: len(chats.attempts) >= 2)
    first.terminate()
    first.wait(60)
    assert statuses(crew.run_with("succeeded")) == {"notify:telegram": "pending"}
    chats.fault = lambda request: None
    crew.daemon()
    eventually(lambda: statuses(crew.run_with("succeeded")) == {"notify:telegram": "sent"})
    assert (len(chats.telegram), len(model.requests)) == (1, 1)


def test_messages_that_waited_out_an_outage_arrive_in_order(crew, chats):
    chats.fault = lambda request: Response(502) if len(chats.attempts) <= 2 else None
    for text in ("It broke.", "It works again."):
        outbox.post(crew.home, [Route.of("notify:telegram")], Message(text, "job", text, 0), kind="alert", run_id=None)
        asyncio.run(sender.Sender(crew.home).flush(patience=0))
    asyncio.run(sender.Sender(crew.home).flush(patience=60))
    assert [message["text"] for message in chats.telegram] == ["It broke.", "It works again."]


def test_a_part_that_stalls_is_unconfirmed_and_the_rest_goes_on(crew, chats, model, clock):
    clock.jump_when(lambda: len(chats.telegram) == 2, http.TIMEOUT.read)
    chats.after = lambda request: Response(stalls=True) if request.json["text"].startswith("b") else None
    model.says(THREE_PARTS)
    [delivery] = crew.json("run", "Go", "--output", "notify:telegram")["deliveries"]
    assert [part["status"] for part in delivery["parts"]] == ["sent", "unconfirmed", "sent"]
    assert delivery["status"] == "unconfirmed"
    crew("deliveries", "retry")
    assert [message["text"][0] for message in chats.telegram] == ["a", "b", "c"]
    chats.after = lambda request: None
    assert crew("deliveries", "retry", delivery["id"][:6]).code == 0
    assert [message["text"][0] for message in chats.telegram] == ["a", "b", "c", "b"]


def test_the_services_wait_is_honoured_and_parts_stay_in_order(crew, chats, model):
    times = []

    def limit_the_second(request):
        times.append(time.time())
        return telegram_error(429, "Too Many Requests", retry_after=2) if len(times) == 2 else None

    chats.fault = limit_the_second
    model.says(THREE_PARTS)
    crew("run", "Go", "--output", "notify:telegram")
    assert [message["text"][0] for message in chats.telegram] == ["a", "b", "c"]
    assert times[2] - times[1] >= 2


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (Response(body="<!doctype html>Log in to use the Wi-Fi."), "pending"),
        (Response(429, headers={"Retry-After": 1_800_000_000_000}), "pending"),
        (Response(504), "unconfirmed"),
    ],
)
def test_what_the_network_answers_is_not_taken_for_the_chats_word(crew, chats, answer, status):
    chats.fault = lambda request: answer
    routes = [Route("notify", name) for name in chats.channels]
    outbox.post(crew.home, routes, Message("id", "job", "News.", 0), kind="alert", run_id=None)
    asyncio.run(sender.Sender(crew.home).flush(patience=0))
    assert [delivery["status"] for delivery in outbox.deliveries(crew.home)] == [status] * 3
    assert not outbox.deliveries(crew.home, outbox.outbox.c.next_at > time.time() + 3600)


@pytest.mark.both_databases
def test_a_deleted_topic_is_not_retried_and_is_reported_on_another_route(crew, chats):
    gone = telegram_error(400, "Bad Request: message thread not found")
    chats.fault = lambda request: gone if "/bot" in request.path else None
    ran = crew("run", "Go", "--output", "notify:telegram:77:5,discord", "--json")
    assert (ran.code, statuses(ran.json)["notify:telegram:77:5"]) == (0, "failed")
    assert [request.json["message_thread_id"] for request in chats.attempts if "/bot" in request.path] == [5]
    assert "message thread not found" in chats.discord[1]["content"]
    chats.fault = lambda request: None
    assert crew("deliveries", "retry").code == 0
    assert len(chats.telegram) == 1


def test_a_failed_send_names_no_token(crew, chats, monkeypatch):
    monkeypatch.setattr(sender, "MOST_ATTEMPTS", 0)
    chats.fault = lambda request: Response(502, f"Cannot POST {request.path}")
    ran = crew("run", "Go", "--output", "notify:telegram", "--json")
    assert "Cannot POST" in ran.out
    assert TELEGRAM_TOKEN not in ran.out + ran.err
    assert TELEGRAM_TOKEN.encode() not in b"".join(path.read_bytes() for path in crew.path.glob("nightcrew.db*"))


def test_a_failed_run_delivers_no_result(crew, chats):
    assert crew.json("run", "Go", "--check", "false", "--output", "file:result.md")["status"] == "failed"
    assert not (crew.work / "result.md").exists()


@pytest.mark.parametrize(
    ("route", "hint"),
    [
        ("notify:telegarm", "'telegram'"),
        ("telegram", "'notify:telegram'"),
        ("flie:~/x.md", "'file:PATH'"),
        ("file:", "file:PATH"),
        ("file:.", "folder"),
        ("webhook:example", "http://"),
    ],
)
def test_a_wrong_route_exits_2_with_the_nearest_right_one(crew, chats, model, route, hint):
    ran = crew("run", "Go", "--output", route)
    assert (ran.code, model.requests) == (2, [])
    assert hint in ran.err


def test_channels_test_says_which_work(crew, chats):
    crew.configure(channels=chats.channels | {"slack": chats.channels["slack"] | {"channel": "#gone"}})
    ran = crew("channels", "test", "--json")
    assert (ran.code, [row["status"] for row in ran.json]) == (1, ["sent", "sent", "failed"])
    assert "channel_not_found" in ran.json[2]["error"]


def queue(crew, target, *texts):
    for text in texts:
        outbox.post(crew.home, [Route.of(target)], Message(text, "job", text, 0), kind="result", run_id=None)


def send_for_hours(crew, rounds):
    with time_machine.travel(time.time()) as clock:
        for _ in range(rounds):
            asyncio.run(sender.Sender(crew.home).flush(patience=0))
            clock.shift(3600)


@pytest.mark.parametrize("answer", [Response(504), Response(404), Response(drops=True)])
def test_a_webhook_in_doubt_is_retried_under_its_key(crew, chats, answer):
    chats.fault = lambda request: answer if len(chats.attempts) < 3 else None
    queue(crew, f"webhook:{chats.url}/hook", "one")
    send_for_hours(crew, 4)
    assert [request.headers["idempotency-key"] for request in chats.attempts] == ["one"] * 3
    assert outbox.deliveries(crew.home)[0]["status"] == "sent"


@pytest.mark.both_databases
def test_a_delivery_that_fails_for_good_reaches_on_failure(crew, chats, monkeypatch):
    monkeypatch.setattr(dispatch, "spawn", lambda *_: None)
    chats.fault = lambda request: Response(404) if request.path == "/hook" else None
    routes = "--output", f"webhook:{chats.url}/hook", "--on-failure", "notify:telegram"
    crew("cron", "add", "--name", "nightly", "--schedule", "@daily", "--prompt", "Go", *routes)
    crew("cron", "run", "nightly")
    drive(crew.home, crew.json("runs", "list")[0]["id"])
    send_for_hours(crew, webhook.ATTEMPTS_IN_DOUBT + 2)
    assert sum(request.path == "/hook" for request in chats.attempts) == webhook.ATTEMPTS_IN_DOUBT
    [told] = chats.telegram
    assert "nightly" in told["text"]
    assert "HTTP 404" in told["text"]


@pytest.mark.parametrize("url", ["json://{0}/down, json://{0}/up", "ntfy://{0}/down/up?mode=private"])
def test_each_recipient_of_an_apprise_channel_gets_one_copy(crew, chats, url):
    def recipients():
        return [hook.json.get("topic") or hook.path[1:] for hook in chats.hooks]

    crew.configure(channels={"both": {"url": url.format(f"127.0.0.1:{chats.port}")}})
    chats.fault = lambda request: Response(503) if "down" in f"{request.path} {request.raw}" else None
    queue(crew, "notify:both", "one", "two")
    send_for_hours(crew, 3)
    assert recipients() == ["up", "up"]
    chats.fault = lambda request: None
    crew("deliveries", "retry")
    assert recipients() == ["up", "up", "down", "down"]


def test_a_message_that_a_webhook_chokes_on_holds_up_no_other_and_they_share_a_connection(crew, chats):
    connections = set()

    def choke(request):
        connections.add(threading.current_thread())
        return Response(500) if request.json["id"] == "bad" else None

    chats.fault = choke
    queue(crew, f"webhook:{chats.url}/hook", "bad", "a", "b")
    asyncio.run(sender.Sender(crew.home).flush(patience=0))
    assert ([hook.json["id"] for hook in chats.hooks], len(connections)) == (["a", "b"], 1)


@pytest.mark.both_databases
def test_retry_takes_a_long_outbox_in_steps(crew, chats, monkeypatch):
    monkeypatch.setattr(outbox, "ROWS_A_STEP", 2)
    chats.fault = lambda request: Response(400)
    queue(crew, f"webhook:{chats.url}/hook", *"abcde")
    send_for_hours(crew, 1)
    chats.fault = lambda request: None
    assert [delivery["status"] for delivery in crew.json("deliveries", "retry")] == ["sent"] * 5
