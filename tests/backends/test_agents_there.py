"""Policy and subagents, where the files are not this process's to look at."""

import json
import threading

import pytest

from tests.support.docker import IMAGE
from tests.support.model import call

PERSONA = """[persona]
id = "default"
[persona.approval]
default_policy = "auto-approve"
deny = ["write_file(private/*)", "read_file(private/*)"]
"""


@pytest.mark.parametrize("kind", ["sandbox", "docker"])
def test_path_rules_follow_the_backends_own_links(crew, model, use, kind):
    use(kind)
    (crew.path / "personas" / "default.toml").write_text(PERSONA)
    tries = [call("write_file", path=path, content="x") for path in ("open/new/a", "link/a", "open/../private/a")]
    tries.append(call("shell_exec", command="cat link/a"))
    model.follows(call("shell_exec", command="mkdir private open && ln -s private link"), tries, "Done.")
    assert crew("run", "Go").code == 0
    assert [result.startswith("Denied") for result in model.last.results] == [False, False, True, True, True]


def test_subagents_work_in_several_images_at_once(crew, model, servers, monkeypatch):
    images = [IMAGE, f"{IMAGE}:other"]
    place = servers.place("docker", crew, monkeypatch, images=images)
    servers.dockerd("tag", *images)
    seen = []
    both = threading.Barrier(2, lambda: seen.extend(servers.dockerd("ps", "--format={{.Image}}").split()), timeout=60)

    def step(asked):
        if asked.prompt.startswith("Parent"):
            return (
                "Done."
                if asked.turn
                else [call("spawn_subagent", prompt="Look", backend=f"docker:{i}") for i in images]
            )
        if not asked.turn:
            return call("shell_exec", command="ls /bin/busybox")
        both.wait()
        return asked.results[0]

    model.says(step)
    assert crew("run", "Parent").code == 0
    assert ["/bin/busybox" in json.loads(result)["output"] for result in model.last.results] == [True, True]
    assert (sorted(seen), place.held()) == (images, [])
