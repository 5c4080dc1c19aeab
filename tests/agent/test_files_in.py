import json

import pytest

from nightcrew.runs import blobs, lifecycle
from nightcrew.runs.entries import UserMessage
from tests.support.camera_server import STDIO
from tests.support.documents import images_in, locked_pdf, pdf, picture, xlsx
from tests.support.model import call, error


def test_context_takes_documents_and_images(crew, model):
    (crew.work / "bill.pdf").write_bytes(pdf("Total 12.50"))
    (crew.work / "cat.jpg").write_bytes(picture("JPEG"))
    assert crew("run", "Look", "--context", "bill.pdf", "--context", "cat.jpg").code == 0
    assert '<file path="bill.pdf">\nTotal 12.50\n</file>' in model.last.prompt
    assert [image.size for image in images_in(model.last)] == [(40, 30)]


def test_a_locked_context_file_fails_the_run_before_it_costs_anything(crew, model):
    (crew.work / "bill.pdf").write_bytes(locked_pdf())
    ran = crew("run", "Look", "--context", "bill.pdf", "--json")
    assert (ran.code, model.requests) == (1, [])
    assert "bill.pdf: It is locked" in ran.json["error"]


def test_a_reply_carries_stored_files(crew, model, spawned):
    run_id, home = crew.json("run", "Hello")["id"], crew.home
    with home.db.write():
        files = [blobs.store(home, picture(), "photo.png"), blobs.store(home, locked_pdf(), "bill.pdf")]
        lifecycle.reply(home, run_id, UserMessage("", files=files), background=True)
    assert crew("runs", "resume", run_id).code == 0
    assert len(images_in(model.last)) == 1
    assert "bill.pdf: It is locked" in "".join(model.last.of("user"))


def test_read_file_pages_a_document_and_shows_an_image(crew, model):
    (crew.work / "book.pdf").write_bytes(pdf("One", "Two", "Three") + b"\n" * 11_000_000)
    (crew.work / "photo").write_bytes(picture("WEBP"))
    model.says([call("read_file", path="book.pdf", offset=2, limit=1), call("read_file", path="photo")], "Seen.")
    assert crew("run", "Look").code == 0
    assert model.last.results[0] == "[page 2 of 3]\nTwo\n[more follows, from offset 3]"
    assert len(images_in(model.last)) == 1


def test_a_bad_file_fails_only_its_own_item(crew, model):
    for name, data in {"a.xlsx": xlsx(A1="Tea"), "b.xlsx": b"PK\x03\x04torn", "c.xlsx": xlsx(A1="Milk")}.items():
        (crew.work / name).write_bytes(data)
    crew("batch", "run", "--input", "*.xlsx", "--prompt", "Read {item}", "--output", "out.jsonl")
    rows = [json.loads(line) for line in (crew.work / "out.jsonl").read_text().splitlines()]
    assert [row["status"] for row in rows] == ["succeeded", "failed", "succeeded"]
    assert "b.xlsx: It is damaged" in rows[1]["error"]


def test_an_mcp_result_and_a_subagent_get_images(crew, model):
    crew.configure(mcp_servers={"cam": STDIO})
    (crew.work / "cat.png").write_bytes(picture())
    model.says(call("cam_snap", path=str(crew.work / "cat.png")), "Seen.")
    crew("run", "Look")
    assert len(images_in(model.last)) == 1
    crew.configure(mcp_servers={})
    model.says(call("spawn_subagent", prompt="Look", context_files=["cat.png"]), "Seen.")
    crew("run", "Ask")
    assert len(images_in(model.requests[-2])) == 1


def test_images_count_in_the_window_and_the_budget(crew, model):
    (crew.work / "cat.png").write_bytes(picture())
    options = ("run", "Look", "--tools", "none", *["--context", "cat.png"] * 5)
    crew.configure_model(max_output_tokens=10)
    assert crew.json(*options, "--max-cost", "0.02")["reason"] == "budget"
    crew.configure_model(context_window=6000)
    assert "context window" in crew.json(*options)["error"]


def blind(asked):
    refuses = asked["model"] == "scripted" and images_in(asked)
    return error(400, "Invalid content type. image_url is only supported by certain models.") if refuses else "Done."


def test_a_model_that_refuses_images_falls_back_or_fails_the_task(crew, model):
    (crew.work / "cat.png").write_bytes(picture())
    model.says(blind)
    assert "cannot see images" in crew.json("run", "Look", "--context", "cat.png")["error"]
    crew.configure(models={"work": crew.model, "eyes": crew.model | {"name": "eyes"}}, fallback_models=["eyes"])
    assert crew("run", "Look", "--context", "cat.png").code == 0
    assert (model.last["model"], len(images_in(model.last))) == ("eyes", 1)


@pytest.mark.parametrize(("vision", "requests"), [(True, 3), (False, 2)])
def test_a_model_that_cannot_see_a_result_is_told(crew, model, vision, requests):
    (crew.work / "cat.png").write_bytes(picture())
    crew.configure_model(vision=vision)
    model.follows(call("read_file", path="cat.png"), blind)
    assert (crew("run", "Look").code, len(model.requests)) == (0, requests)
    assert "You cannot see images, so cat.png was left out" in model.last.results[0]
