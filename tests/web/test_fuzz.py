"""The server runs alone here, so nothing that is made up is run or delivered."""

import os
import subprocess
import sys

from nightcrew.board import cards
from nightcrew.schedule import jobs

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
