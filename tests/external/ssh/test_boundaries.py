import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.external.ssh import link
from nightcrew.runs import records
from tests.support.model import KEY


@pytest.mark.parametrize(
    ("settings", "options", "code"),
    [
        ({}, ["--host", "root@127.0.0.1"], "unknown_host"),
        ({}, ["--host", "auto:gpu"], "unknown_host"),
        ({"enabled": False}, [], "host_disabled"),
        ({"ssh_host": "-oProxyCommand=true"}, [], "invalid_config"),
        ({"ssh_host": "box -p 1"}, [], "invalid_config"),
        ({"workspace_root": "work"}, [], "invalid_config"),
        ({"default_workspace": "/elsewhere"}, [], "invalid_config"),
        ({"profile": "--yolo"}, [], "invalid_config"),
        ({}, ["--workspace", "a/../.."], "invalid_workspace"),
        ({}, ["--workspace", "/elsewhere"], "invalid_workspace"),
        ({}, ["--workspace", "~"], "invalid_workspace"),
        ({}, ["--workspace", "a\nb"], "invalid_workspace"),
        ({"workspace_root": "/srv/w"}, ["--workspace", "/srv/work"], "invalid_workspace"),
        ({"workspace_root": None}, ["--workspace", "a"], "invalid_workspace"),
        ({"allowed_profiles": ["dev"]}, ["--profile", "admin"], "profile_not_allowed"),
        ({}, ["--max-turns", "0"], "invalid_task"),
        ({}, ["--timeout", "soon"], "invalid_task"),
    ],
)
def test_what_breaks_a_rule_here_is_refused_before_any_login(crew, box, settings, options, code):
    box.configure(**settings)
    logins = box.sshd.logins
    ran = crew("remote", "delegate", "Do it.", *options, "--json")
    assert (ran.code, ran.json["success"], ran.json["error_code"]) == (2, False, code)
    assert (crew.json("runs", "list"), box.sshd.logins) == ([], logins)


@pytest.mark.parametrize("goal", [" ", "x" * 50_001], ids=["empty", "long"])
def test_a_goal_has_a_size(box, goal):
    assert box.delegate(goal)["error_code"] == "invalid_task"


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"ssh_binary": "no-such-ssh"}, "ssh_not_found"),
        ({"ssh_host": "nowhere"}, "ssh_connect_failed"),
        ({"ssh_host": "stranger"}, "host_key_failed"),
        ({"ssh_host": "127.0.0.1"}, "ssh_auth_failed"),
        ({"workspace_root": "~/missing"}, "remote_workspace_missing"),
        ({"default_workspace": "missing"}, "remote_workspace_missing"),
        ({"agent": "hermes"}, "remote_hermes_missing"),
        ({"agent": "nightcrew"}, "remote_nightcrew_missing"),
        ({}, "remote_agent_missing"),
    ],
)
def test_each_failure_on_the_way_there_has_its_own_code(crew, box, settings, code):
    box.configure(**settings)
    job = box.run()
    assert (job["status"], job["error_code"]) == ("failed", code)
    assert crew.json("remote", "check", "box")["error"] == job["error"]


def test_a_link_out_of_the_root_is_caught_there(box, newer):
    (box.folder / "root-beside").mkdir()
    (box.root / "door").symlink_to(box.folder / "root-beside")
    assert box.run("Do it.", "--workdir", "door")["error_code"] == "invalid_workspace"
    assert not newer()


def test_the_task_travels_on_stdin_and_nothing_else_travels(crew, box, newer, monkeypatch):
    monkeypatch.setenv("WORK_KEY", KEY)
    box.install("ssh", "sh", "-c", f'(echo "$*"; env) >> {box.folder}/seen; exec {box.sshd.ssh} "$@"', "ssh")
    folder, goal = "it's a $(touch x) *", "--yolo '; touch pwned; $(touch pwned) é"
    (box.root / folder).mkdir()
    (crew.work / "notes").write_text("Private notes")
    job = crew.json("remote", "delegate", "-", "--workspace", folder, "--context", "notes", stdin=goal.encode())
    assert box.result(job["job_id"], "--wait")["success"]
    [start], seen = newer(), (box.folder / "seen").read_text()
    assert (start["query"].startswith(goal), "Private notes" in start["query"]) == (True, True)
    assert start["cwd"] == str(box.root / folder)
    assert [text for text in ("pwned", "Private notes", KEY, "StrictHostKeyChecking") if text in seen] == []
    assert "ForwardAgent=no" in seen
    assert [path.name for path in box.root.rglob("*")] == [folder]


def test_time_and_turns_are_cut_to_the_caps(crew, box, newer):
    box.configure(max_turns=5, task_timeout_seconds=60)
    job = box.run("Do it.", "--max-iterations", "500", "--timeout", "1d")
    assert newer()[0]["argv"][-2:] == ["--max-turns", "5"]
    assert records.get(crew.home, job["job_id"]).spec.timeout == 60


@given(st.text("~/ '\"$`\\*;&a-", min_size=1, max_size=12))
def test_any_path_reaches_the_shell_as_it_is(path):
    script = f"exec sh -c {shlex.quote(f'printf %s {link.path(path)}')}"
    printed = subprocess.run(["/bin/sh", "-c", script], env={"HOME": "/h"}, capture_output=True, text=True).stdout
    assert printed == ("/h" + path[1:] if path.partition("/")[0] == "~" else path)


def test_fetch_brings_plain_files_from_inside_the_workspace_and_overwrites_none(crew, box, newer):
    job_id = box.run()["job_id"]
    for name in ("out/a b.csv", "out/deep/c.csv", "out/.hidden.csv", "out/d.txt", "../outside/e.csv"):
        (box.root / name).parent.mkdir(parents=True, exist_ok=True)
        (box.root / name).write_bytes(b"\0\xff" + name.encode())
    (box.root / "out" / "link.csv").symlink_to(box.folder / "outside" / "e.csv")
    (box.root / "door").symlink_to(box.folder / "outside")

    assert box.result(job_id, "--fetch", "**/*.csv")["fetched"] == ["out/a b.csv", "out/deep/c.csv"]
    assert (crew.work / "out" / "a b.csv").read_bytes() == b"\0\xffout/a b.csv"
    assert box.result(job_id, "--fetch", "out/*.csv", "--to", "more")["fetched"] == ["more/out/a b.csv"]
    for glob, said, code in (("out/*", "exists already", 2), ("door/*", "No file", 1)):
        ran = crew("remote", "result", job_id, "--fetch", glob, "--json")
        assert (ran.code, ran.json["status"], ran.json["fetched"]) == (code, "succeeded", [])
        assert said in ran.json["fetch_error"]
        assert said in ran.err
    for glob, said in {"../outside/*": "'..'", "/*": "relative"}.items():
        assert said in box.result(job_id, "--fetch", glob)["error"]


def test_doctor_names_a_default_host_that_is_not_there(crew):
    crew.configure(remote={"default_host": "gpus", "hosts": {"gpu": {"ssh_host": "box"}}})
    ran = crew("doctor")
    assert (ran.code, "remote.default_host: Unknown host 'gpus'. Did you mean 'gpu'?" in ran.out) == (1, True)
