"""What is particular to each backend."""

import asyncio
import json
import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nightcrew.backends import maintenance, shell
from nightcrew.backends.base import Tenant, backend_class
from nightcrew.backends.docker import DockerBackend
from nightcrew.backends.far import Far
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from tests.support.crew import eventually, is_running
from tests.support.docker import IMAGE
from tests.support.model import KEY, call

CONTAINERS = ["sandbox", "docker", "singularity"]
SECRET = "line one\nit's $two"


def failure(crew, model, *options):
    model.says(call("shell_exec", command="touch ran"), "Done.")
    ran = crew.json("run", "Work.", *options)
    assert (ran["status"], ran["reason"]) == ("failed", "backend"), ran
    assert not (crew.work / "ran").exists() and not list(crew.path.glob("places/*"))
    return ran["error"]


def killed_in_a_command(crew, model):
    """The id of a run whose worker died while it held a sandbox."""
    model.follows(call("shell_exec", command="echo x >/tmp/f"), lambda _: worker.kill() or "Too late.")
    worker = crew.spawn("run", "Work.")
    worker.wait()
    return crew.run_with("interrupted")["id"]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_the_workdir_is_mounted_and_its_files_are_the_users(kind, use, crew, results):
    use(kind)
    (workdir := crew.work / 'a, b: "c"').mkdir()
    assert results("echo made >f; pwd", options=["--workdir", workdir]) == [str(workdir)]
    assert (workdir / "f").stat().st_uid == os.getuid()


@pytest.mark.parametrize("kind", CONTAINERS)
def test_neither_the_home_nor_the_state_folder_is_mounted(kind, use, crew, results, monkeypatch):
    use(kind)
    monkeypatch.setenv("HOME", str(crew.work))
    (crew.work / "diary").write_text("private")
    for workdir in (crew.work, crew.path):
        (told,) = results(
            f"cat diary .env {crew.work}/diary {crew.path}/.env; touch made", options=["--workdir", workdir]
        )
        assert told.count("No such file") == 4 and "is not mounted" in told
        assert not (workdir / "made").exists()


@pytest.mark.parametrize(("kind", "key"), [("docker", "volumes"), ("singularity", "binds")])
def test_the_config_may_mount_the_home_and_set_variables(kind, key, use, crew, results, monkeypatch):
    use(kind, environment=[f"NOTE={SECRET}", "A=b=c"], **{key: ["~:/mnt:ro"]})
    monkeypatch.setenv("HOME", str(crew.work))
    (crew.work / "diary").write_text("shared\n")
    told = results('pwd; cat diary; echo "$NOTE $A"', "touch made")
    assert told[0] == f"/mnt\nshared\n{SECRET} b=c" and "Read-only" in told[1]


def test_docker_applies_its_settings_and_may_keep_the_container(use, servers, results, crew):
    docker = use("docker", auto_remove=False, memory_limit="64m", cpu_limit=0.5, network=False, image="unused")
    results("true", options=["--backend", f"docker:{IMAGE}"])
    (found,) = json.loads(servers.dockerd("inspect", *docker.held()))
    limits = [found["HostConfig"][key] for key in ("Memory", "NanoCpus", "NetworkMode")]
    assert limits == [64 << 20, 500_000_000, "none"] and not found["State"]["Running"]
    assert found["Config"]["StopSignal"] == "TERM"
    assert found["Config"]["Labels"] == {"nightcrew.run": crew.run_with("succeeded")["id"]}


def test_docker_names_what_is_missing(use, crew, model):
    assert "Docker does not answer" in failure(crew, model, "--backend", "docker")
    docker = use("docker", image="absent")
    assert "cannot start the image absent" in (error := failure(crew, model)) and "--help" not in error
    assert "docker pull absent" in crew("backends", "list").out
    assert not docker.held()


def test_a_container_is_not_replaced_because_the_engine_gave_no_answer(use, servers, crew, model, monkeypatch):
    def stop_it(asked):
        servers.dockerd("stop", *servers.dockerd.containers())
        return call("shell_exec", command="true")

    async def hiccup(self, *argv, **options):
        timed_out = ("sh", "-c", "echo context deadline exceeded >&2; exit 1")
        return await Far.client(self, *timed_out if argv[1:3] == ("container", "inspect") else argv, **options)

    use("docker")
    monkeypatch.setattr(DockerBackend, "client", hiccup)
    model.says(call("shell_exec", command="echo x >/f"), stop_it, call("shell_exec", command="cat /f"), "Ok")
    crew("run", "Work.")
    assert model.last.results[2] == "x"


def test_a_container_that_nobody_comes_back_to_stops_and_is_started_again(use, servers, crew, model):
    def its_life_runs_out(asked):
        [name] = servers.dockerd.containers()
        *keeper, life = json.loads(servers.dockerd("inspect", "--format={{json .Args}}", name))
        kept.append((int(life), servers.dockerd("exec", name, "sh", *keeper, "1")))  # the same wait, for one second
        servers.dockerd("stop", name)
        return call("shell_exec", command="true")

    docker, kept = use("docker"), []
    model.says(call("shell_exec", command="echo x >/f"), its_life_runs_out, call("shell_exec", command="cat /f"), "Ok")
    crew("run", "Work.", "--timeout", "10m")
    assert kept == [(720, "")]
    assert "was started again" in model.last.results[1] and model.last.results[2] == "x"
    assert not docker.held()


def test_the_model_is_told_when_its_sandbox_was_replaced(use, crew, model):
    place = use("docker")
    run_id = killed_in_a_command(crew, model)
    place.destroy()
    model.says(call("read_file", path="/tmp/f"), "Done.")
    crew("runs", "resume", run_id)
    assert "no such file" in model.last.results[-1] and "sandbox was replaced" in model.last.results[-1]


@pytest.mark.parametrize("kind", [*CONTAINERS, "modal", "daytona"])
def test_a_sweep_takes_the_sandboxes_of_runs_that_are_gone_and_no_others(kind, use, crew, spawned):
    place = use(kind)
    run = lifecycle.submit(crew.home, RunSpec(prompt="Work.", cwd=str(crew.work)))

    async def leave_it():
        backend = backend_class(run.spec)(Tenant(crew.home, run.spec, run.id))
        await shell.start(backend, "sleep 600", tag="1.0")
        await backend.close(final=False)

    asyncio.run(leave_it())
    asyncio.run(maintenance.sweep(crew.home))
    assert place.held()
    with crew.home.db.write():
        crew.home.db.execute(runs.delete())
    asyncio.run(maintenance.sweep(crew.home))
    eventually(lambda: not place.held())
    assert not list(crew.path.glob("places/*"))


def test_apptainers_helpers_end_with_the_run(use, crew, model):
    place, helpers = use("singularity"), []

    def look(_):
        sessions = {os.getsid(process.pid) for process in place.held()}
        for pid in psutil.pids():
            with suppress(OSError):
                helpers.extend([pid] if os.getsid(pid) in sessions else [])
        return "Done."

    model.says(call("shell_exec", command="true"), look)
    crew("run", "Work.")
    eventually(lambda: helpers and not any(map(is_running, helpers)))


def test_the_sandbox_keeps_commands_in(use, crew, results, tmp_path, monkeypatch):
    monkeypatch.setenv("UNLISTED", "from-outside")
    (extra := tmp_path / "extra").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached"
        use("sandbox")
        writes, env, network = results("touch /made /usr/made /etc/made", "env; cat /proc/1/environ", connect)
        assert writes.count("Read-only") == 3 and "from-outside" not in env and "refused" in network

        use("sandbox", network=True, read_only=[str(tmp_path)], writable=[str(extra)])
        told = results(connect, f"touch {extra}/made made ../made; cat {crew.path}/.env")
    assert told[0] == "reached" and told[1].count("Read-only") == 1 and "No such file" in told[1]
    assert (extra / "made").exists() and (crew.work / "made").exists()


def test_paths_over_ssh_are_the_remote_sides(use, servers, results):
    use("ssh", working_dir="~/w")
    home, logins = servers.sshd.home, servers.sshd.logins
    assert results("pwd", call("write_file", path="~/note", content="x"))[0] == f"{home}/w"
    assert (home / "note").exists() and servers.sshd.logins == logins + 1
    assert results("pwd", options=["--workdir", "only there"]) == [f"{home}/w/only there"]
    assert results("pwd", options=["--workdir", "~/x"]) == [f"{home}/x"]


def test_ssh_takes_its_settings_and_keeps_the_host_key_check(use, servers, crew, model, results):
    sshd = servers.sshd
    use("ssh", host="127.0.0.1", port=sshd.port, username=sshd.user, key_path=str(sshd.key), multiplexing=False)
    logins = sshd.logins
    (scratch,) = results("echo $NIGHTCREW_SCRATCH")
    assert sshd.logins > logins + 1 and not Path(scratch).exists()
    for host, mend in (("127.0.0.1", "key_path"), ("stranger", "accept its key"), ("nowhere", "Connection refused")):
        use("ssh", host=host)
        assert mend in failure(crew, model)


def test_a_host_that_stays_away_fails_the_run_and_is_swept_later(use, servers, crew, model):
    use("ssh")
    stop = lambda _: servers.sshd.stop() or call("shell_exec", command="true")  # noqa: E731
    model.says(call("shell_exec", command="echo $NIGHTCREW_SCRATCH"), stop, "Done.")
    ran = crew.json("run", "Work.")
    servers.sshd.start()
    scratch = Path(model.last.results[0])
    assert (ran["status"], ran["reason"], scratch.exists()) == ("failed", "backend", True)
    asyncio.run(maintenance.sweep(crew.home))
    assert not scratch.exists()


def test_modal_gets_its_image_gpu_and_time_limit(use, servers, crew, model, results):
    use("modal", image="python:3.12", packages=["numpy"], gpu="A10G", timeout="20m")
    results("true")
    definition = [*servers.modal.machines.values()][-1].request.definition
    assert (definition.resources.gpu_config.gpu_type, definition.timeout_secs) == ("A10G", 1200)
    assert all(word in "".join(servers.modal.images) for word in ("FROM python:3.12", "pip install numpy"))
    use("modal", gpu="Z9")
    assert "not a valid GPU" in failure(crew, model)
    use("modal", token_secret="wrong")
    assert "invalid" in failure(crew, model)


@pytest.mark.parametrize(("before", "after"), [("stopped", "stopped"), ("paused", "stopped"), ("running", "running")])
def test_daytona_wakes_the_named_workspace_and_lets_it_sleep(before, after, use, servers, results):
    workspace = servers.daytona.add(f"mine-{before}", "mine")
    workspace.state = before
    use("daytona", workspace_id=workspace.id, server_url=servers.daytona.url)
    results("echo x >kept")
    assert (workspace.state, os.listdir(workspace.home), os.listdir(workspace.disk)) == (after, ["kept"], ["home"])  # noqa: PTH208


def test_daytona_takes_up_a_broken_stream(use, servers, results, monkeypatch):
    use("daytona")
    monkeypatch.setattr(servers.daytona, "breaks_streams", True)
    assert results("echo 1; sleep 0.1; echo 2") == ["1\n2"]


def test_daytona_names_what_is_wrong(use, servers, crew, model):
    use("daytona", workspace_id="asleep", auto_start=False)
    assert "has no workspace asleep" in failure(crew, model)
    servers.daytona.add("asleep", "asleep").stop()
    assert "auto_start" in failure(crew, model)
    use("daytona", api_key=KEY)
    assert "Invalid API key" in failure(crew, model)
