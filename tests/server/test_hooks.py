import hmac

import pytest

from nightcrew.jobs.webhooks import BODY_LIMIT, readable


@pytest.fixture
def hook(crew):
    def add():
        options = ("--name", "on push", "--webhook", "--overlap", "allow", "--prompt", "Review {input}")
        job = crew.json("cron", "add", *options)
        return job["webhook_url"], job["webhook_secret"]

    return add


def test_a_call_starts_the_job_once_with_its_body(crew, api, model, hook):
    url, secret = hook()
    headers = {"Authorization": f"Bearer {secret}", "Idempotency-Key": "one"}
    first, again = (api.post(url, content="größe=1".encode(), headers=headers) for _ in range(2))
    assert first.status_code == 202
    assert first.json()["id"] == again.json()["id"] == crew.run_with("succeeded")["id"]
    assert len(model.requests) == 1
    assert "größe=1" in model.last.prompt
    assert "output" not in api.post(url, headers=headers).json()


def test_only_the_jobs_secret_or_githubs_signature_admits(still_api, hook):
    url, secret = hook()
    body = b'{"ref": "main"}\xff\0'
    github = {"X-Hub-Signature-256": f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"}
    github |= {"X-GitHub-Delivery": "72d3", "Host": "tunnel.example", "Authorization": ""}
    assert still_api.post(url, content=body + b" ", headers=github).status_code == 401
    assert still_api.post(url, content=body).json() == still_api.post("/hooks/none", content=body).json()
    assert still_api.get("/api/runs", headers={"Authorization": f"Bearer {secret}"}).status_code == 401
    assert still_api.get("/api/runs").json() == []
    assert len({still_api.post(url, content=body, headers=github).json()["id"] for _ in range(2)}) == 1


def test_size_rate_and_a_pause_are_refused_in_words(crew, still_api, hook, monkeypatch):
    monkeypatch.setattr("nightcrew.server.api.hooks.CALLS_A_MINUTE", 3)
    url, secret = hook()
    headers = {"Authorization": f"Bearer {secret}"}
    assert "1,000,000 bytes" in still_api.post(url, content=b"x" * (BODY_LIMIT + 1), headers=headers).text
    assert [still_api.post(url).status_code for _ in range(4)] == [401] * 4
    assert still_api.post(url, content=b"x" * BODY_LIMIT, headers=headers).status_code == 202
    crew("cron", "pause", "on push")
    *paused, limited = (still_api.post(url, headers=headers) for _ in range(3))
    assert [response.status_code for response in (*paused, limited)] == [409, 409, 429]
    assert 0 < int(limited.headers["Retry-After"]) <= 60


def test_a_call_past_the_queue_is_refused_and_leaves_nothing(crew, still_api, monkeypatch):
    monkeypatch.setattr("nightcrew.jobs.slots.MOST_HELD", 2)
    job = crew.json("cron", "add", "--name", "j", "--webhook", "--prompt", "Go")
    headers = {"Authorization": f"Bearer {job['webhook_secret']}"}
    answers = [still_api.post(job["webhook_url"], headers=headers) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [202, 202, 202, 429]
    assert "Retry-After" in answers[-1].headers
    assert [run["status"] for run in crew.json("runs", "list")] == ["queued"] * 3


def test_a_ping_makes_no_run_and_githubs_form_is_decoded_and_named(crew, api, model, hook):
    url, secret = hook()
    headers = {"Authorization": f"Bearer {secret}"}
    assert api.post(url, json={"zen": "Hi"}, headers=headers | {"X-GitHub-Event": "ping"}).status_code == 200
    assert crew.json("runs", "list") == []
    api.post(url, data={"payload": '{"title": "Größe & co"}'}, headers=headers | {"X-GitHub-Event": 'issues">'})
    crew.run_with("succeeded")
    assert '\n{"title": "Größe & co"}\n' in model.last.prompt
    assert 'event: issues" note' in model.last.prompt


@pytest.mark.parametrize(
    ("body", "read"),
    [("a=1+2&b=&b=%C3%A9", '{"a": "1 2", "b": ["", "é"]}'), ('{"sum":"a=1+2"}', None), ("x=1 + 2 is 100%", None)],
)
def test_only_what_looks_like_a_form_is_read_as_one(body, read):
    assert readable(body, "application/x-www-form-urlencoded") == (read or body)
