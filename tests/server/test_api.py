import json

import pytest

from nightcrew.runs import records
from tests.support.crew import eventually
from tests.support.model import Say, call

BUDGET = "/api/agents/nightcrew/personas/default/budget"
APPROVALS = "/api/agent/approvals"


def events_of(response):
    return (json.loads(line.removeprefix("data:")) for line in response.iter_lines() if line.startswith("data:"))


def once(api, run, status):
    return eventually(lambda: (found := api.get(f"/api/runs/{run['id']}").json())["status"] == status and found)


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_an_attached_page_comes_as_a_download(crew, api, model):
    model.says(call("write_file", path="ü #1.html", content="<script>"), call("attach_file", path="ü #1.html"), "Here.")
    run = once(api, api.post("/api/runs", json={"prompt": "Go"}).json(), "succeeded")
    files = f"/api/runs/{run['id']}/files"
    assert api.get(files).json() == run["files"]
    got = api.get(f"{files}/%C3%BC%20%231.html")
    assert (got.text, got.headers["content-type"]) == ("<script>", "application/octet-stream")
    assert got.headers["content-disposition"].startswith("attachment;")
    assert api.get(f"{files}/other").status_code == 404


@pytest.mark.both_databases
def test_a_run_is_started_followed_and_continued(crew, api, model):
    model.says(call("shell_exec", command="pwd"), "Here.", "Again.")
    run = api.post("/api/runs", json={"prompt": "Where?", "timeout": "5m"}).json()
    with api.stream("GET", f"/api/runs/{run['id']}/events") as stream:
        events = list(events_of(stream))
    assert events[-1]["data"]["output"] == "Here."
    assert str(crew.path / "workspace") in model.last.results[0]
    assert api.get(f"/api/runs/{run['id'][:8]}").json() == crew.json("runs", "show", run["id"])
    rest = api.get(f"/api/runs/{run['id']}/events", headers={"Last-Event-ID": str(len(events) - 1)})
    assert list(events_of(rest)) == events[-1:]

    api.post(f"/api/runs/{run['id']}/reply", json={"text": "Once more."})
    assert once(api, run, "succeeded")["output"] == "Again."
    assert refusal(api.post(f"/api/runs/{run['id']}/cancel")) == (409, "conflict")


def test_a_delivery_is_dismissed(crew, api):
    (crew.work / "taken").write_text("")
    [delivery, *_] = crew.json("run", "Go", "--output", "file:taken/out.md")["deliveries"]
    assert api.post(f"/api/deliveries/{delivery['id']}/dismiss").json() == {"dismissed": [delivery["id"]]}
    assert api.post(f"/api/deliveries/{delivery['id']}/dismiss").status_code == 409


def test_what_can_be_retried_restored_or_revoked_is_listed_as_by_the_commands(crew, api, model, asking):
    model.follows(call("memory_write", text="Milk"), call("shell_exec", command="touch f"), "Done.")
    run = crew.json("run", "Go", "--output", "file:out.md")["id"]
    crew("approvals", "approve", crew.json("approvals", "list")[0]["id"], "--always")
    once(api, {"id": run}, "succeeded")
    eventually(lambda: crew.json("deliveries", "list", "--status", "sent"))
    for route, command in {
        "deliveries?status=sent": "deliveries list --status sent",
        f"audit?run={run}&tool=memory_write": f"audit list --run {run} --tool memory_write",
        "memory/default/versions": "memory history",
        "agent/approvals/grants": "approvals grants",
    }.items():
        assert api.get(f"/api/{route}").json() == crew.json(*command.split()) != []


def test_a_running_run_is_cancelled(api, model):
    model.says(Say("Late.", delay=600))
    run = once(api, api.post("/api/runs", json={"prompt": "Wait."}).json(), "running")
    assert api.post(f"/api/runs/{run['id']}/cancel").is_success
    once(api, run, "cancelled")


def test_a_resume_takes_a_max_cost_of_zero(crew, still_api):
    run = still_api.post("/api/runs", json={"prompt": "Go.", "max_cost": 5}).json()
    assert still_api.post(f"/api/runs/{run['id']}/resume", json={"max_cost": 0}).is_success
    assert records.get(crew.home, run["id"]).spec.max_cost == 0


def test_runs_are_listed_in_pages_and_a_key_starts_one_once(still_api):
    ids = [
        still_api.post("/api/runs", json={"prompt": "Go."}, headers={"Idempotency-Key": key}).json()["id"]
        for key in "abca"
    ]
    assert ids[3] == ids[0]
    assert [run["id"] for run in still_api.get("/api/runs?limit=2").json()] == [ids[2], ids[1]]
    assert [run["id"] for run in still_api.get(f"/api/runs?before={ids[1]}").json()] == [ids[0]]


@pytest.mark.parametrize("route", ["/api/runs", "/api/jobs", "/api/board/tasks"])
def test_only_documented_options_are_taken(still_api, route):
    for key, value in {"notes": {}, "creator": "x", "machine": "x", "cwd": "/", "by_person": True, "run": {}}.items():
        assert still_api.post(route, json={key: value}).json()["error"]["message"].startswith(f"{key}: Unknown key")


def test_an_unknown_name_in_a_body_is_bad_input_and_not_a_missing_page(still_api):
    still_api.post("/api/jobs", json={"name": "a", "schedule": "@daily", "prompt": "x"})
    card = still_api.post("/api/board/tasks", json={"title": "x"}).json()["id"]
    for method, route, body in [
        ("POST", "/api/runs", {"prompt": "x", "persona": "nobody"}),
        ("POST", "/api/jobs", {"name": "b", "prompt": "x", "after": "nothing"}),
        ("PATCH", "/api/jobs/a", {"persona": "nobody"}),
        ("POST", "/api/board/tasks", {"title": "x", "depends_on": ["nothing"]}),
        ("PATCH", f"/api/board/tasks/{card}", {"depends_on": ["nothing"]}),
    ]:
        assert refusal(still_api.request(method, route, json=body)) == (400, "invalid")
    for route in ("/api/jobs/nothing", "/api/board/tasks/nothing"):
        assert refusal(still_api.patch(route, json={})) == (404, "not_found")


def test_a_bad_body_is_told_its_cause(still_api):
    for body, words in [
        ({"prompt": "x", "timout": 1}, "Did you mean 'timeout'?"),
        ({"prompt": "x", "timeout": "soon"}, "'soon' is not a duration"),
        ({"prompt": "x", "persona": "nobody"}, "Unknown persona"),
        ({"prompt": "x", "workdir": "nowhere"}, "give another `workdir`."),
        ({"prompt": "x", "persona": "a --b"}, "'a --b'"),
        ({"prompt": "x", "workdir": "a\0"}, "NUL"),
        ([], "must be a JSON object"),
    ]:
        response = still_api.post("/api/runs", json=body)
        assert response.is_client_error
        assert words in response.json()["error"]["message"]
    assert still_api.get("/api/runs").json() == []


def test_a_job_from_start_to_removal(crew, api):
    added = api.post("/api/jobs", json={"name": "my news", "schedule": "@daily", "prompt": "News?", "retries": 2})
    assert added.status_code == 201
    assert api.get("/api/jobs").json() == crew.json("cron", "list") == [added.json()]
    assert api.post("/api/jobs", json={"name": "my news", "schedule": "@daily", "prompt": "x"}).status_code == 409
    edited = api.patch("/api/jobs/my news", json={"schedule": "@hourly", "retries": None}).json()
    assert (edited["schedule"], edited["retries"], edited["prompt"]) == ("@hourly", 0, "News?")
    assert api.post("/api/jobs/my news/pause").json()["status"] == "paused"
    assert api.post("/api/jobs/my news/resume").json()["status"] == "active"
    assert once(api, api.post("/api/jobs/my news/run").json(), "succeeded")["job"] == "my news"
    assert api.delete("/api/jobs/my news").is_success
    assert refusal(api.get("/api/jobs/my news")) == (404, "not_found")


def test_a_card_that_is_moved_to_ready_comes_to_review(api):
    card = api.post("/api/board/tasks", json={"title": "Tidy up"}).json()
    api.patch(f"/api/board/tasks/{card['id']}", json={"lane": "ready"})
    [reviewed] = eventually(lambda: api.get("/api/board/board").json()["lanes"]["review"])
    assert reviewed["result"] == "Done."


def test_budgets_and_personas_keep_hal0s_shapes(still_api):
    api = still_api
    api.put(BUDGET, json={"monthly_usd": 50})
    assert api.put(BUDGET, json={"daily_usd": 5}).json() == api.get(BUDGET).json()
    assert api.get(BUDGET).json() == {
        "budget": {"daily_usd": 5.0, "hard_cap": True},
        "spend": {"today_usd": 0, "mtd_usd": 0, "lifetime_usd": 0},
        "remaining": {"daily_usd": 5.0},
    }
    assert refusal(api.put(BUDGET, json={"daily_usd": True})) == (400, "budget.invalid")
    assert refusal(api.put(BUDGET, content="{")) == refusal(api.put(BUDGET, json=[])) == (400, "budget.invalid_body")
    assert refusal(api.get(BUDGET.replace("nightcrew", "other"))) == (404, "agent.unknown")
    assert refusal(api.get(BUDGET.replace("default", "other"))) == (404, "persona.not_found")
    assert api.post("/api/agents/nightcrew/personas/read-only/activate").json()["previous"] == "default"
    assert api.get("/api/agents/nightcrew/personas").json()["active"] == "read-only"
    assert api.post("/api/agents/nightcrew/restart").json().keys() == {"agent_id", "unit", "status", "detail"}


def test_approvals_and_activity_keep_hal0s_shapes(crew, asking, api, model):
    model.says(call("shell_exec", command="touch one"), call("shell_exec", command="touch two"), "Done.")
    run = api.post("/api/runs", json={"prompt": "Touch.", "workdir": str(crew.work)}).json()
    [first] = eventually(lambda: api.get(APPROVALS).json()["approvals"])
    assert (first["args"], first["hit_count"], type(first["enqueued_at"])) == ({"command": "touch one"}, 1, float)
    with api.stream("GET", f"{APPROVALS}/events") as stream:
        events = events_of(stream)
        assert next(events) == {"kind": "snapshot", "entry": first}
        assert api.post(f"{APPROVALS}/{first['id']}/approve").json()["approval"]["state"] == "approved"
        changes = [next(events) for _ in range(3)]
        assert [change["kind"] for change in changes] == ["approved", "executed", "enqueued"]
        api.post(f"{APPROVALS}/{changes[-1]['entry']['id']}/deny", json={"reason": "Enough."})
        assert next(events)["kind"] == "denied"
    once(api, run, "succeeded")
    assert [path.name for path in crew.work.iterdir()] == ["one"]
    assert refusal(api.post(f"{APPROVALS}/{first['id']}/deny")) == (409, "approvals.already_resolved")
    assert refusal(api.post(f"{APPROVALS}/nothing/approve")) == (404, "approvals.not_found")
    activity = api.get("/api/agents/nightcrew/activity?limit=2").json()
    assert activity["count"] == 2
    assert activity["events"][0].keys() >= {"id", "timestamp", "tool", "args", "gated", "outcome", "client_id"}


def test_metrics_parse_and_count(still_api):
    from prometheus_client.parser import text_string_to_metric_families

    still_api.post("/api/runs", json={"prompt": "Go."})
    families = {family.name: family for family in text_string_to_metric_families(still_api.get("/metrics").text)}
    counts = {sample.labels["status"]: sample.value for sample in families["nightcrew_runs"].samples}
    assert (counts["queued"], counts["failed"]) == (1, 0)


def test_the_workers_page_lists_hosts_and_remote_jobs(crew, still_api):
    crew.configure(remote={"hosts": {"gpu": {"ssh_host": "127.0.0.1", "ssh_binary": "false", "labels": ["cuda"]}}})
    job = crew.json("remote", "delegate", "Train <it>.", "--host", "gpu")
    page = still_api.get("/workers").text
    assert all(words in page for words in ("cuda", "Train &lt;it&gt;.", job["job_id"]))
    assert still_api.get(f"/runs/{job['job_id']}").is_success


def test_a_run_is_diffed_undone_and_forked(crew, still_api, model):
    model.says(call("write_file", path="note.txt", content="Hello\n"), "Done.")
    url = f"/api/runs/{crew.json('run', 'Go')['id']}"
    assert "+Hello" in still_api.get(f"{url}/diff").json()["diff"]
    assert still_api.post(f"{url}/undo").json()["files"] == [{"path": "note.txt", "change": "deleted"}]
    assert still_api.post(f"{url}/fork", json={"at": 0}).json()["status"] == "queued"
    crew("cron", "add", "--name", "j", "--schedule", "every 1h", "--prompt", "Go")
    body = {"prompt": "Go", "rehearse": True}
    for path in (f"{url}/fork", "/api/runs", "/api/jobs/j/run?rehearse=true"):
        assert still_api.post(path, json=body).json()["rehearsal"]["would_ask"] == []


def test_a_jobs_state_items_and_the_spend_are_served(api):
    api.post("/api/jobs", json={"name": "j", "script": "cat", "watch": "lines:echo old", "each": True, "paused": True})
    assert api.put("/api/jobs/j/state", json={"state": "Mine"}).json() == api.get("/api/jobs/j/state").json()
    assert api.get("/api/jobs/j/state").json()["state"] == "Mine"
    assert api.put("/api/jobs/j/state", json={"state": "x" * 20_001}).is_client_error
    assert (api.get("/api/jobs/j/items").json(), api.post("/api/jobs/j/items/retry").json()) == ([], {"retried": 0})
    assert api.get("/api/budget/spend?by=day&since=7d").json() == []
