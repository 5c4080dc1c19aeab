import base64
import hashlib
import random

import pytest

from nightcrew.delivery.channels import slack
from tests.support.documents import picture
from tests.support.http import Response
from tests.support.model import KEY, call
from tests.support.uploads import Uploads

CHART, TABLE = picture(), random.Random(1).randbytes(600_001)


@pytest.fixture
def chats(crew):
    with Uploads() as server:
        crew.configure(channels=server.channels | {"phone": {"url": f"json://127.0.0.1:{server.port}/apprise"}})
        yield server


def send(crew, model, output, files, *options, says="Here."):
    for name, data in files.items():
        (crew.work / name).parent.mkdir(exist_ok=True)
        (crew.work / name).write_bytes(data)
    model.says(*(call("attach_file", path=name) for name in files), says)
    return crew.json("run", "Send", "--output", output, *options)


@pytest.mark.both_databases
def test_files_reach_every_route(crew, model, chats):
    routes = f"file:out/log.md,webhook:{chats.url}/hook,notify:telegram,discord,slack,phone"
    run = send(crew, model, routes, files := {"chart.png": CHART, "März #1?.bin": TABLE})
    assert {delivery["status"] for delivery in run["deliveries"]} == {"sent"}
    assert sorted((file.way, file.name, file.data) for file in chats.files) == [
        ("discord", "März #1?.bin", TABLE),
        ("discord", "chart.png", CHART),
        ("document", "März #1?.bin", TABLE),
        ("photo", "chart.png", CHART),
        ("slack", "März #1?.bin", TABLE),
        ("slack", "chart.png", CHART),
    ]
    assert [len(texts) for texts in (chats.telegram, chats.discord, chats.slack)] == [1, 1, 1]
    [hook] = (request.json for request in chats.hooks if request.path == "/hook")
    assert [base64.b64decode(file.pop("content_base64")) for file in hook["files"]] == [CHART, TABLE]
    chart = {"name": "chart.png", "media_type": "image/png", "size": len(CHART)}
    assert hook["files"] == run["files"]
    assert run["files"][0] == chart | {"sha256": hashlib.sha256(CHART).hexdigest()}
    pushed = [file for each in chats.hooks if each.path == "/apprise" for file in each.json["attachments"]]
    assert {file["filename"]: base64.b64decode(file["base64"]) for file in pushed} == files
    assert (crew.work / "out" / (name := f"chart-{run['id'][:8]}.png")).read_bytes() == CHART
    assert f"({name})" in (crew.work / "out/log.md").read_text()


def test_a_file_goes_once_after_an_outage_though_it_is_gone(crew, model, chats):
    chats.fault = lambda request: Response(503, headers={"Retry-After": "600"}) if "file" in request.path else None
    assert send(crew, model, "notify:slack", {"chart.png": CHART})["deliveries"][0]["status"] == "pending"
    (crew.work / "chart.png").unlink()
    chats.fault = lambda request: None
    slack._channel_ids.clear()  # as in another process
    for _ in range(2):
        crew("deliveries", "retry")
    assert [file.data for file in chats.files] == [CHART]
    assert [message["text"] for message in chats.slack] == ["Here.", "chart.png"]


def test_what_a_service_will_not_take_is_named_with_where_to_get_it(crew, model, chats):
    chats.discord_limit = 1000
    chats.fault = lambda request: Response(413) if request.path == "/hook" and len(request.raw) > 9999 else None
    files = {"large.bin": bytes(11 * 2**20), "table.bin": TABLE}
    run = send(crew, model, f"webhook:{chats.url}/hook,notify:discord", files)
    assert [file["size"] for file in run["files"]] == [11 * 2**20, len(TABLE)]
    texts = [message["content"] for message in chats.discord] + [chats.hooks[0].json["output"]]
    assert [f"nightcrew runs files {run['id']}" in text for text in texts] == [True] * 3
    assert ("large.bin" in texts[0], "table.bin" in texts[1], chats.files) == (True, True, [])


def test_telegram_gets_an_odd_picture_as_a_document_and_word_of_an_empty_file(crew, model, chats):
    send(crew, model, "notify:telegram", {"strip.png": picture(size=(900, 10)), "none.csv": b""})
    assert [file.way for file in chats.files] == ["document"]
    assert "none.csv" in chats.telegram[-1]["text"]


def test_a_channel_that_knows_no_files_says_where_they_are(crew, model, chats):
    crew.configure(channels={"slack": {"webhook_url": f"{chats.url}/incoming"}})
    send(crew, model, "notify:slack", {"chart.png": CHART})
    assert "nightcrew runs files" in chats.hooks[0].json["text"]


def test_runs_files_gives_them_back_and_replaces_nothing(crew, model):
    run = send(crew, model, "log", {"a/r.csv": b"1", "b/r.csv": b"2"})
    for _ in range(2):
        assert crew("runs", "files", run["id"], "--to", "got").code == 0
    assert {path.name: path.read_text() for path in (crew.work / "got").iterdir()} == {"r.csv": "1", "r-2.csv": "2"}
    assert "b/r.csv exists" in crew("runs", "files", run["id"], "--to", "b").err


def test_a_file_that_may_not_be_read_or_holds_a_secret_is_not_attached(crew, model):
    (crew.path / "personas/default.toml").write_text(
        '[persona]\nid = "default"\n[persona.approval]\ndeny = ["read_file(private/*)"]\n'
    )
    run = send(crew, model, "log", {"private/a.txt": b"x", "keys.txt": KEY.encode()}, says="MEDIA:private/a.txt")
    assert run["files"] == []
    assert ("Denied" in model.last.results[0], "holds a secret" in model.last.results[1]) == (True, True)


def test_a_media_line_attaches_its_file(crew, model, chats):
    (crew.work / "my chart.png").write_bytes(CHART)
    send(crew, model, "notify:telegram", {}, says=f"Sales rose.\nMEDIA:{crew.work}/my chart.png\nMEDIA:/no/such.png")
    assert [file.name for file in chats.files] == ["my chart.png"]
    assert chats.telegram[0]["text"] == "Sales rose.\nMEDIA:/no/such.png"


def test_a_subagents_files_pass_on(crew, model, chats):
    (crew.work / "chart.png").write_bytes(CHART)
    model.says(call("spawn_subagent", prompt="Draw"), call("attach_file", path="chart.png"), "Drawn.", "Here.")
    crew("run", "Go", "--output", "notify:telegram")
    assert [file.data for file in chats.files] == [CHART]


def test_a_scripts_files_pass_down_a_chain(crew, model, chats, spawned):
    def run_next():
        assert crew("runs", "resume", crew.json("runs", "list", "--status", "queued")[0]["id"]).code == 0

    make, add = 'echo 1 > "$NIGHTCREW_ATTACH/a.csv"', 'cd "$NIGHTCREW_ATTACH"; cat a.csv a.csv > "b c.csv"'
    crew("cron", "add", "--name", "one", "--schedule", "every 1d", "--script", make, "--output", "notify:discord")
    crew("cron", "add", "--name", "two", "--after", "one", "--script", add)
    crew("cron", "add", "--name", "three", "--after", "two", "--prompt", "Sum up", "--output", "notify:telegram")
    assert crew("cron", "run", "one").code == 0
    run_next()
    run_next()
    assert '<file path="b c.csv">\n1\n1\n' in model.last.prompt
    sent = [(file.way, file.name) for file in chats.files]
    assert (sent, chats.discord) == ([("discord", "a.csv"), ("document", "a.csv"), ("document", "b c.csv")], [])


def test_a_media_line_waits_for_the_approval_that_a_read_would_need(crew, model, spawned):
    (crew.path / "personas/default.toml").write_text(
        '[persona]\nid = "default"\n[persona.approval]\nrequire_approval = ["read_file(*.png)"]\n'
    )
    (crew.work / "chart.png").write_bytes(CHART)
    run = send(crew, model, "log", {}, says="MEDIA:chart.png")
    assert (run["status"], run["files"]) == ("waiting", [])
    crew("approvals", "approve", crew.json("approvals", "list")[0]["id"])
    crew("runs", "resume", run["id"])
    run = crew.json("runs", "show", run["id"])
    assert (run["status"], len(run["files"]), len(model.requests)) == ("succeeded", 1, 1)
