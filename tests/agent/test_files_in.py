from nightcrew.runs import blobs, lifecycle
from nightcrew.runs.entries import UserMessage
from tests.support.documents import images_in, locked_pdf, pdf, picture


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
