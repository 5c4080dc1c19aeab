import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.examples.test_examples import EXAMPLES
from tests.support.documents import docx, images_in, locked_pdf, opened, pdf, picture
from tests.support.uploads import Uploads


@pytest.fixture(autouse=True)
def _as_installed(crew, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    (crew.path / "personas" / "default.toml").unlink()  # each must work with no approval from anyone


def test_the_weekly_chart_arrives_as_a_picture(crew, model, spawned):
    (crew.work / "sales.csv").write_text("day,total\n" + "".join(f"03-{day:02},{day * 7}\n" for day in range(1, 12)))
    with Uploads() as chats:
        crew.configure(channels=chats.channels)
        assert crew("cron", "import", EXAMPLES / "weekly-chart.yaml").code == 0
        crew("cron", "edit", "weekly-chart", "--output", "notify:telegram")
        assert crew("cron", "run", "draw-chart").code == 0
        crew("runs", "resume", crew.run_with("queued")["id"])
    assert [(file.way, opened(file.data).size) for file in chats.files] == [("photo", (980, 500))]
    assert len(images_in(model.last)) == 1


def test_a_folder_of_invoices_becomes_one_csv(crew, model):
    def read(asked):
        total = 30 if images_in(asked) else int(re.search(r"Total (\d+)", asked.prompt)[1])
        return json.dumps({"vendor": "Acme", "number": None, "date": None, "total": total, "currency": "EUR"})

    model.says(read)
    (folder := crew.work / "My invoices").mkdir()
    files = {"a.pdf": pdf("Total 10"), "b.docx": docx("Total 20"), "c.jpg": picture("JPEG"), "d.pdf": locked_pdf()}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    subprocess.run(["sh", EXAMPLES / "invoices-to-csv.sh", folder], check=False)
    rows = list(csv.DictReader((crew.work / "invoices.csv").read_text("utf-8-sig").splitlines()))
    assert [row["total"] for row in rows] == ["10", "20", "30", ""]
    assert "locked" in rows[3]["error"]
