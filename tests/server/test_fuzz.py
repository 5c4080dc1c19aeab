"""The server runs alone here, so nothing that is made up is run or delivered."""

import json
import os
import subprocess
import sys
from itertools import product

from nightcrew.board import cards
from nightcrew.jobs import jobs

EXAMPLES = os.environ.get("NIGHTCREW_FUZZ_EXAMPLES", "12")


def test_schemathesis_finds_no_server_error(crew, still_api, tmp_path):
    jobs.add(crew.home, name="news", schedule="@yearly", prompt="News?")
    card = cards.add(crew.home, title="Tidy up")
    run = still_api.post("/api/runs", json={"prompt": "Go."}).json()
    known = {"/api/runs/": run["id"], "/api/board/": card.id, "/api/agents/": "default"}
    # With names that exist, made-up bodies get past the 404s.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.agent" = "nightcrew"\n"path.name" = "news"\n'
        + "".join(
            f'[[operations]]\ninclude-path-regex = "^{path}"\nparameters = {{ "path.id" = "{known_id}", '
            '"path.agent" = "nightcrew" }\n'
            for path, known_id in known.items()
        )
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{crew.home.url}/openapi.json"]
    command += ["--header", f"Authorization: {still_api.headers['Authorization']}", "--checks", "not_a_server_error"]
    command += ["--exclude-path-regex", "/events$", "--exclude-operation-id", "remove_job", "--phases", "fuzzing"]
    command += ["--max-examples", EXAMPLES, "--seed", "1", "--generation-database", "none", "--no-shrink"]
    done = subprocess.run([*command, "--suppress-health-check", "all"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout


def test_awkward_values_get_no_server_error_and_break_no_page(crew, still_api):
    """What random strings seldom hit."""
    texts = ["x" * 5000, "~nobody-at-all/x", "\ud800", "file:~nobody-at-all/x", "webhook:http://[", "..", "nan", "inf"]
    texts += ["0001-01-01", "9999-12-31T23:59:59-23:00", "at 9999-12-31 23:59", "in 99999d", "RRULE:FREQ=", "a("]
    bodies = {
        "/api/runs": (
            {"prompt": "x"},
            "prompt workdir context skill output persona memory backend agent allow max_cost",
        ),
        "/api/jobs": ({"prompt": "x", "schedule": "@daily"}, "name schedule timezone until after on_failure"),
        "/api/board/tasks": ({"title": "x", "lane": "scheduled", "at": "in 1h"}, "title at depends_on"),
    }
    broken, headers = [], {"Content-Type": "application/json", "Connection": "close"}
    for path, (base, keys) in bodies.items():
        for number, (key, text) in enumerate(product(keys.split(), texts)):
            named = {"name": f"job {number}"} if path == "/api/jobs" else {}
            body = base | named | {key: [text] if key in ("context", "skill", "allow", "depends_on") else text}
            if still_api.post(path, content=json.dumps(body), headers=headers).is_server_error:
                broken.append((path, key, text[:30]))
    assert broken == []
    assert still_api.post("/api/runs", content="[" * 100_000, headers=headers).is_client_error
    for path in ("/", "/jobs", "/runs", "/board", "/api/jobs", "/api/board", "/api/runs?limit=500"):
        assert still_api.get(path).is_success, path
