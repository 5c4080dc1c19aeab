import re

from tests.support.model import KEY, call

MARK = re.compile(r'\n\[… [\d,]+ characters left out: output_read\(id="([\w.]+)", offset=(\d+)\) …\]')


def read_on(text, **arguments):
    name, offset = MARK.search(text).groups()
    return call("output_read", **{"id": name, "offset": int(offset)} | arguments)


def test_following_the_marks_reads_a_commands_output_whole(crew, model):
    def reader(asked):
        if not asked.results:
            return call("shell_exec", command="seq -f 'ü%g' 9000")
        return read_on(asked.results[-1]) if MARK.search(asked.results[-1]) else "Done."

    model.says(reader)
    assert crew.json("run", "Go", "--tools", "shell_exec")["tool_errors"] == 0
    assert "".join(MARK.split(text)[0] for text in model.last.results) == "\n".join(f"ü{n}" for n in range(1, 9001))
    assert ["output_read" in asked.tools for asked in model.requests[:2]] == [False, True]


def test_find_reaches_the_middle_of_a_failed_commands_output_and_shows_no_secret(crew, model):
    (crew.work / "key").write_text(f"The NEEDLE is {KEY}\n")
    command = "seq 400000; cat key; seq 400000; exit 3"
    model.says(call("shell_exec", command=command), lambda asked: read_on(asked.results[0], find="needle"), "Done.")
    crew("run", "Go")
    shown, found = model.last.results[:2]
    assert shown.endswith("400000\n[exit code 3]")
    assert found.startswith("offset 2688895: The NEEDLE is ")
    assert KEY not in found


def test_a_background_commands_output_is_kept_though_it_comes_line_by_line(crew, model):
    command = "for n in $(seq 1000); do printf '%040d\\n' $n; sleep 0.001; done"
    model.says(
        call("shell_exec", command=command, background=True),
        lambda asked: call("shell_status", id=re.search(r"id (\S+)\. ", asked.results[0])[1]),
        lambda asked: read_on(asked.results[1], find="0500"),
        "Done.",
    )
    crew("run", "Go")
    assert model.last.results[2] == f"offset {499 * 41}: {500:040}"


def test_memory_past_its_share_can_be_read(crew, model):
    (crew.path / "memory/default").mkdir(parents=True)
    (crew.path / "memory/default/MEMORY.md").write_text("a\n" * 9000 + "The cat is Tom.\n" + "b\n" * 9000)
    model.says(lambda asked: read_on(asked.system, find="cat"), "Done.")
    crew("run", "Go")
    assert model.last.results == ["offset 18000: The cat is Tom."]
    crew("run", "Go", "--tools", "none")
    assert "output_read" not in model.last.system


def test_a_wrong_id_or_offset_is_named(crew, model):
    model.says(
        call("shell_exec", command="seq 9000"),
        lambda asked: [read_on(asked.results[0], id="nope"), read_on(asked.results[0], offset=10**9)],
        "Done.",
    )
    crew("run", "Go")
    assert "Nothing has the id 'nope'" in model.last.results[1]
    assert "only 43,892 characters" in model.last.results[2]
