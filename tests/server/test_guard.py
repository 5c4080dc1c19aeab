import re
import socket
import time

import httpx2
import pytest
import time_machine

from nightcrew.server.guard import BODY_LIMIT
from tests.support.crew import eventually
from tests.support.model import call

NOBODY = {"Authorization": ""}


def test_every_route_but_health_needs_the_token(still_api):
    paths = still_api.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"\{\w+\}", "1", path)) for path in paths for method in paths[path]]
    routes += [("get", path) for path in ("/", "/jobs", "/openapi.json", "/nothing")]
    for headers in (NOBODY, {"Authorization": b"Bearer wr\xf6ng"}):
        opened = [
            path for method, path in routes if still_api.request(method, path, headers=headers).status_code != 401
        ]
        assert opened == ["/health"]
    assert still_api.head("/health", headers=NOBODY).is_success


def test_the_link_signs_in_until_it_expires_or_the_token_changes(crew, still_api):
    link, token = crew.json("dashboard")["url"], crew.json("dashboard", "--token")["token"]
    with time_machine.travel(time.time() + 3600):
        assert still_api.get(link, headers=NOBODY).status_code == 401
    assert still_api.get(link[:-1], headers=NOBODY).status_code == 401
    assert still_api.get("/signin", headers=NOBODY).headers["location"] == "/"
    cookie = still_api.get(link, headers=NOBODY).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert token not in link + cookie
    assert still_api.get("/api/runs", headers=NOBODY).is_success
    for origin, status in [(crew.home.url, 201), ("http://localhost:1", 403), ("null", 403), ("", 403)]:
        assert (
            still_api.post("/api/runs", json={"prompt": "x"}, headers=NOBODY | {"Origin": origin}).status_code == status
        )
    crew.configure(server={"port": 0, "token": "another-token"})
    assert still_api.get("/api/runs", headers=NOBODY).status_code == 401
    assert still_api.get("/api/runs", headers={"Authorization": "Bearer another-token"}).is_success


@pytest.mark.parametrize(
    "then", ["//example.invalid", "/\\example.invalid", "https://example.invalid", "/\t/x.invalid"]
)
def test_signing_in_leads_to_no_other_site(crew, still_api, then):
    response = still_api.post("/signin", data={"key": crew.json("dashboard")["url"], "then": then})
    assert re.match(r"/[\w%]", response.headers["location"])


def test_a_foreign_host_is_refused_until_it_is_named(crew, still_api):
    def status(host):
        return still_api.get("/api/runs", headers={"Host": host}).status_code

    assert [status(host) for host in ("crew.example", "localhost.example", "[", "localhost:9")] == [403, 403, 403, 200]
    crew.configure(server={"port": 0, "public_url": "https://crew.example/"})
    assert status("crew.example") == 200
    assert crew.json("dashboard")["url"].startswith("https://crew.example/signin?")


def test_a_body_past_the_limit_is_refused(still_api):
    response = still_api.post("/api/runs", content=b" " * (BODY_LIMIT + 1))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")
    assert still_api.post("/api/runs", content=iter([b" " * BODY_LIMIT, b"{}"])).status_code == 413


def test_the_generated_token_is_private_and_masked(crew, model):
    token = crew.json("dashboard", "--token")["token"]
    assert (crew.path / "server.token").stat().st_mode & 0o777 == 0o600
    model.says(call("read_file", path=str(crew.path / "server.token")), "Done.")
    crew("run", "Read it.")
    assert token not in model.last.results[0]
    unserved = crew("dashboard")
    assert (unserved.out, "No daemon serves it" in unserved.err) == ("", True)


def test_the_gateway_answers_for_all_of_v1(still_api):
    assert still_api.post("/v1/embeddings").json()["error"]["code"] == "unknown_url"
    assert still_api.post("/v1/embeddings", headers=NOBODY).json()["error"]["code"] == "invalid_api_key"


def test_a_taken_port_is_reported_and_tried_again_while_jobs_fire(crew):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        crew.configure(server={"port": port})
        crew("cron", "add", "--name", "tick", "--schedule", "every 1s", "--times", "1", "--script", "true")
        daemon = crew.daemon()
        crew.run_with("succeeded", "tick")
        refused, started = crew("dashboard"), crew("daemon", "start")
        assert (refused.code, started.code) == (1, 0)
        for told in (refused.err, started.err, crew("doctor").out, (crew.path / "logs" / "daemon.log").read_text()):
            assert f"cannot listen on port {port}" in told
    eventually((crew.path / "server.url").exists)
    headers = {"Authorization": f"Bearer {crew('dashboard', '--token').out.strip()}"}
    with httpx2.stream("GET", f"{crew.home.url}/api/agent/approvals/events", headers=headers, timeout=60) as stream:
        assert stream.is_success
        daemon.terminate()
        assert daemon.wait(60) == 0
    assert "Traceback" not in (crew.path / "logs" / "daemon.log").read_text()
    assert not (crew.path / "server.url").exists()
