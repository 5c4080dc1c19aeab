"""The shell and file tools, as a model meets them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.backends.base import Output
from nightcrew.backends.exchange import Stream
from nightcrew.config.environment import MASK
from tests.support.crew import eventually, is_running, written
from tests.support.model import KEY, call


def test_a_command_that_is_killed_may_have_taken_effect(crew, results, clock):
    clock.jump_when(lambda: written(crew.work / "f"), 50)
    (told,) = results(call("shell_exec", command="echo x >> f; sleep 600", timeout=50))
    assert "killed at its time limit of 50s; it may have taken effect" in told
    assert (crew.work / "f").read_text() == "x\n"


def test_a_result_gives_both_streams_and_the_exit_code(crew, results):
    assert results("echo out; echo err >&2; exit 3") == ["out\n[stderr]\nerr\n[exit code 3]"]
    assert crew.run_with("succeeded")["tool_errors"] == 1


def test_a_cancel_ends_the_running_command(crew, model):
    model.says(call("shell_exec", command="sleep 600 & echo $! >pid; wait"))
    worker, pid = crew.spawn("run", "Work."), crew.work / "pid"
    eventually(lambda: written(pid))
    crew("runs", "cancel", crew.run_with("running")["id"])
    worker.wait()
    assert crew.run_with("cancelled")
    eventually(lambda: not is_running(pid.read_text()))


def test_a_background_command_is_found_by_its_id(results):
    told = results(
        call("shell_exec", command="echo hello; exit 2", background=True),
        lambda asked: call("shell_status", id=asked.results[0].split("id ")[1].split(". ")[0]),
        call("shell_status", id="../x"),
    )
    assert told[1:] == ["hello\n[exit code 2]", "No background command has the id '../x'."]


def test_a_key_is_not_in_the_environment_and_its_mask_is_not_written(crew, results, monkeypatch):
    monkeypatch.setenv("WORK_KEY", KEY)
    env, file, write = results("env", f"cat {crew.path}/.env", call("write_file", path="f", content=f"K={MASK}"))
    assert "WORK_KEY" not in env and file == f"WORK_KEY={MASK}" and "would destroy that secret" in write
    assert not (crew.work / "f").exists()


def test_bad_commands_are_refused(results):
    long, instant = results("x" * 60_001, call("shell_exec", command="true", timeout=0))
    assert "Put it in a file" in long and "above 0" in instant


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_in_pages_however_it_was_saved(crew, results, encoding):
    (crew.work / "f").write_bytes("één\r\ntwee\r\ndrie\r\n".encode(encoding))
    told = results(*(call("read_file", path="f", offset=offset, limit=2) for offset in (1, 3, 9)))
    assert told == ["één\ntwee\n[more follows, from offset 3]", "drie\n", "(the file ends before line 9)"]


def test_what_cannot_be_read_is_explained(crew, results):
    (crew.work / "wide").write_text("x" * 100_000)
    missing, folder, device, wide = results(*(call("read_file", path=p) for p in ("no", ".", "/dev/zero", "wide")))
    assert "no such file" in missing and "It holds:\nwide" in folder and "not a regular file" in device
    assert wide.endswith("read the rest of it with the shell]")


def test_an_edit_changes_one_passage_and_keeps_the_rest(crew, results):
    (file := crew.work / "f").write_bytes(b"a\r\nb\r\n\xff b\r\n")
    file.chmod(0o755)
    told = results(*(call("edit_file", path="f", old=old, new="1\n2") for old in ("b", "z", "a\nb")))
    assert "occurs 2 times" in told[0] and "occurs 0 times" in told[1]
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"1\r\n2\r\n\xff b\r\n", 0o755)


@given(st.lists(st.binary(max_size=30)))
def test_output_keeps_its_head_and_tail_however_it_arrives(pieces):
    output, whole = Output(20), b"".join(pieces)
    for piece in pieces:
        output.feed(piece)
    gap = f"\n[… {len(whole) - 20:,} bytes left out …]\n".encode()
    assert bytes(output) == (whole if len(whole) <= 20 else whole[:10] + gap + whole[-10:])


@given(st.binary(), st.binary(), st.binary(), st.integers(0, 255), st.integers(1, 40))
def test_a_framed_stream_is_read_the_same_in_any_pieces(banner, body, late, code, size):
    mark = b"\1a9f3c07d5e21"
    data, stream = banner + mark + b"000" + body + mark + b"%03d" % code + late, Stream(mark, 10**6)
    for at in range(0, len(data), size):
        stream.feed(data[at : at + size])
    assert (bytes(stream.output), stream.codes) == (body, [0, code])
