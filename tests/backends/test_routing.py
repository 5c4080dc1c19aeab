import pytest

from nightcrew.backends.feature import Backends
from nightcrew.backends.routing import for_subagent, workdir_for
from nightcrew.errors import NightcrewError
from nightcrew.runs.spec import RunSpec
from tests.support.model import call


def needing(needs, command="true", **more):
    return call("shell_exec", command=command, needs=needs, **more)


def shell_arguments(model):
    return next(t["function"] for t in model.last["tools"] if t["function"]["name"] == "shell_exec")["parameters"]


def test_auto_sends_each_need_to_its_place_and_says_where(use, servers, crew, model, results):
    used = [use("docker"), use("ssh"), use("modal", gpu="T4")]
    told = results(
        needing("isolation", "ls /bin/busybox /usr"),
        needing("remote", "pwd"),
        needing(["GPU"], "pwd"),
        needing("speed", "pwd"),
        needing("remote", "pwd", background=True),
        lambda asked: call("shell_status", id=asked.results[-1].split("id ")[1].split(". ")[0]),
        options=["--backend", "auto", "--workdir", crew.work],
    )
    assert "/usr: No such file" in told[0] and told[0].endswith("[ran on docker]")
    home = servers.sshd.home
    assert told[1:4] == [f"{home}\n[ran on ssh]", "/tmp/home\n[ran on modal]", f"{crew.work}\n[ran on local]"]
    assert told[5] == f"{home}\n[exit code 0]\n[ran on ssh]"
    assert shell_arguments(model)["properties"]["needs"]["enum"] == ["gpu", "isolation", "remote"]
    assert not used[0].held() and not used[2].held()


def test_isolation_takes_the_sandbox_where_there_is_no_docker(use, results):
    use("sandbox")
    assert results(needing("isolation", "echo $HOME"), options=["--backend", "auto"]) == ["/tmp\n[ran on sandbox]"]


def test_a_need_that_nothing_meets_never_runs_here(crew, results):
    told = results(*(needing(n, "touch ran") for n in ("gpu", "remote", "gpu, remote")), options=["--backend", "auto"])
    assert all(text.startswith("Nothing was run") for text in told) and "execution.ssh.host" in told[1]
    assert not (crew.work / "ran").exists()


def test_only_auto_shows_needs(model, results):
    assert results(needing("remote", "echo here")) == ["here"]
    assert "needs" not in shell_arguments(model)["properties"]


@pytest.mark.parametrize(
    ("parent", "wanted", "given"),
    [
        ("local", None, "local"),
        ("local", "ssh", "ssh"),
        ("auto", "docker:listed", "docker:listed"),
        ("docker:own", "docker", "docker:own"),
        ("docker", "docker:listed", "docker:listed"),
    ],
)
def test_a_subagent_may_use(crew, parent, wanted, given):
    crew.configure(execution={"ssh": {"host": "box"}, "docker": {"images": ["listed"]}})
    assert for_subagent(crew.home, RunSpec(backend=parent), wanted) == given


@pytest.mark.parametrize(
    ("parent", "wanted", "why"),
    [
        ("sandbox", "local", "so are its subagents"),
        ("docker", "auto", "so are its subagents"),
        ("local", "docker:other", "not in execution.docker.images"),
        ("local", "modal", "not configured"),
        ("local", "dokcer", "Did you mean 'docker'"),
        ("local", "sandbox:x", "Only docker"),
    ],
)
def test_a_subagent_may_not_use(crew, parent, wanted, why):
    with pytest.raises(NightcrewError, match=why):
        for_subagent(crew.home, RunSpec(backend=parent), wanted)


def test_a_workdir_does_not_follow_a_subagent_to_another_machine(crew):
    parent = RunSpec(backend="local", workdir=str(crew.work))
    assert [workdir_for(crew.home, parent, kind) for kind in ("docker", "ssh")] == [str(crew.work), None]


@pytest.mark.parametrize(
    ("backend", "mend"),
    [
        ("ssh", "execution.ssh.host"),
        ("singularity", "execution.singularity.image"),
        ("modal", "modal token new"),
        ("daytona", "DAYTONA_API_KEY"),
        ("local:image", "Only docker"),
    ],
)
def test_a_backend_that_is_not_set_up_is_refused_before_the_model_is_asked(crew, model, backend, mend):
    ran = crew("run", "Work.", "--backend", backend)
    assert (ran.code, mend in ran.err, model.requests) == (2, True, [])
    tried = crew("backends", "test", backend)
    assert (tried.code, mend in tried.out) == (1, True)


def test_a_missing_engine_or_extra_is_named(crew, monkeypatch):
    monkeypatch.setenv("PATH", str(crew.work))
    monkeypatch.setattr("nightcrew.backends.cloud.find_spec", lambda name: None)
    details = {each["name"]: each["detail"] for each in crew.json("backends", "list")}
    assert "Install Docker" in details["docker"] and "bubblewrap" in details["sandbox"]
    assert "nightcrew[modal]" in details["modal"]
    assert "gpu is not set up" in details["auto"] and "remote is not set up" in details["auto"]


def test_doctor_examines_the_default_and_what_has_settings(crew):
    crew.configure(execution={"docker": {"image": "any"}})
    found = [(finding.subject, finding.status) for finding in Backends().examine(crew.home)]
    assert found == [("backend local", "ok"), ("backend docker", "warning")]
