import csv
import io
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew import streams
from nightcrew.batch import inputs, template
from nightcrew.errors import UsageError

SHEET = 'name,city\nAnn Müller,"Köln, Süd"\nBob,Paris\n'
ROWS = [{"name": "Ann Müller", "city": "Köln, Süd"}, {"name": "Bob", "city": "Paris"}]
SEMICOLONS = "name;city\nAnn Müller;Köln, Süd\nBob;Paris\n"
OBJECTS = '{"name": "Ann Müller", "city": "Köln, Süd"}', '{"name": "Bob", "city": "Paris"}'


def read(path, **options):
    with inputs.opened(str(path), **options) as found:
        return list(found.items())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "Müller, Ann\n\n  [1] Bob \n", ["Müller, Ann", "[1] Bob"]),
        ("a.txt", "[1] Bob\n", ["[1] Bob"]),
        ("a.csv", SHEET, ROWS),
        ("a.CSV", SEMICOLONS, ROWS),
        ("a.csv", f"sep=;\n{SEMICOLONS}", ROWS),
        ("a.csv", f"Customers, all of them;\n;\n{SEMICOLONS};\n", ROWS),
        ("a.csv", SEMICOLONS.replace("\n", ";;\n"), ROWS),
        ("a.csv", f"```csv\n{SHEET}```\n", ROWS),
        ("a.tsv", SEMICOLONS.replace(";", "\t"), ROWS),
        ("a.csv", "a,b,c,d\n1,2,3,4\n", [{"a": "1", "b": "2", "c": "3", "d": "4"}]),
        ("a.csv", "word\nword\na;b\n", [{"word": "word"}, {"word": "a;b"}]),
        ("a.csv", ",name\n0,Ann\n1,Bob\n", [{"column 1": "0", "name": "Ann"}, {"column 1": "1", "name": "Bob"}]),
        ("a.csv", "Who,,Sums\na,b,c\nx,y,1\n", [{"a": "x", "b": "y", "c": "1"}]),
        ("a.csv", ",Title,\n,a,b\n,1,2\n", [{"a": "1", "b": "2"}]),
        ("a.jsonl", "[1, 2]\n[3]\n", [[1, 2], [3]]),
        ("a.jsonl", "\n\n".join(OBJECTS), ROWS),
        ("a.jsonl", f"[{','.join(OBJECTS)}]", ROWS),
        ("a", f"[\n{','.join(OBJECTS)}\n]", ROWS),
    ],
)
def test_files_as_windows_and_spreadsheets_save_them(tmp_path, encoding, name, text, expected):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert read(tmp_path / name) == expected


@given(
    st.lists(st.lists(st.text('ab,;\t"\n é', max_size=6).map(lambda t: f"x{t}x"), min_size=2, max_size=2), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([[], ["name"]]),
)
def test_what_a_csv_writer_saves_is_read_back(rows, separator, wanted):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows([["name", "note"], *rows])
    found = inputs.parse(lambda: iter([text.getvalue()]), "a.csv", wanted, "csv")
    assert [[*item.values()] for item in found.items()] == rows


@pytest.mark.parametrize(
    ("name", "content", "prompt", "complaint"),
    [
        ("a.txt", b" \r\n", "{item}", "a.txt is empty"),
        ("a.csv", b"name,city\n", "{item}", "a.csv is empty"),
        ("*.rs", None, "{item}", "No file matches *.rs"),
        ("gone.txt", None, "{item}", "Cannot read gone.txt"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "{item}", "not a text file"),
        ("a.*", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "{item}", "not a text file"),
        ("a.csv", SHEET.encode(), "{item.nmae}", "Did you mean 'name'?"),
        ("a.jsonl", b'{"a": 1}\n{"b": 2}', "{item.a}", "item 1 has no such field"),
        ("a.jsonl", b'{"a": 1}\n{"a": ', "{item}", "line 2"),
        ("a.json", b'{"rows": [1, 2]}', "{item}", "array inside"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "{item}", "line 2"),
        ("a.csv", b"a,b\n1,2,3\n", "{item}", "line 2 has 3 cells"),
        ("a.csv", b"a,b\n1,2,3\n4,5,6\n", "{item}", "line 2 has 3 cells"),
        ("a.csv", b"a,a\n1,2\n", "{item}", "Two columns"),
        ("a.csv", b"https://example.org/a\nhttps://example.org/b\n", "{item}", "--format lines"),
    ],
)
def test_bad_input_is_named_before_anything_is_spent(crew, model, name, content, prompt, complaint):
    if content:
        (crew.work / name).write_bytes(content)
    ran = crew("batch", "run", "--input", name, "--prompt", prompt, "--output", "out.jsonl")
    assert (ran.code, model.requests, (crew.work / "out.jsonl").exists()) == (2, [], False)
    assert complaint in ran.err


def test_a_dry_run_shows_the_first_prompts_of_piped_csv_and_stores_nothing(crew):
    arguments = ("--input", "-", "--prompt", r"{index}/{total}\n{item.city} {x}", "--limit", 1, "--dry-run")
    assert crew.json("batch", "run", *arguments, stdin=SHEET.encode()) == {
        "total": 1,
        "prompts": ["0/1\nKöln, Süd {x}"],
    }
    assert (crew.json("batch", "list"), [*crew.work.iterdir()]) == ([], [])


def test_an_item_stays_text_and_is_always_in_its_prompt():
    assert template.fill("{item.a.b} {total}", {"a": {"b": r"{total}\1"}}, 0, 9) == r"{total}\1 9"
    assert template.fill(template.naming_item("Translate."), "Hallo", 0, 1) == "Translate.\n\nHallo"


@given(
    st.lists(st.integers() | st.floats(-9, 9) | st.text(max_size=3) | st.lists(st.booleans(), max_size=2), max_size=30),
    st.sampled_from([None, 1]),
    st.integers(1, 20),
)
def test_an_array_is_read_the_same_wherever_its_chunks_end(values, indent, size):
    text = json.dumps(values, indent=indent)
    with mock.patch.object(streams, "LONGEST", 50):
        reader = streams.JsonReader((text[at : at + size] for at in range(0, len(text), size)), "a")
        assert reader.is_one_array() and list(reader.members()) == values


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.json", "[\n" + "1,\n" * 99 + "1 2]", "line 101, column 3"),
        ("a.json", "[" + "1," * 99 + "]", "line 1, column 200"),
        ("a.json", "[" + "1," * 99 + "1", "column 201"),
        ("a.json", "[" + "1," * 99 + "1] 2", "More follows"),
        ("a.json", json.dumps({"rows": [1] * 99}), "an array inside"),
        ("a.txt", "a\n" + "b" * 200, "line 2 is longer"),
    ],
)
def test_a_fault_beyond_the_first_chunk_is_named_with_its_place(tmp_path, monkeypatch, name, text, complaint):
    monkeypatch.setattr(streams, "LONGEST", 50)
    monkeypatch.setattr(streams, "CHUNK", 10)
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=complaint):
        read(tmp_path / name)


def test_the_encoding_is_found_late_in_a_file_or_named(tmp_path):
    (path := tmp_path / "a.txt").write_text("plain\n" * 50_000 + "Grüße aus Köln\n", "cp1252")
    assert read(path)[-1] == "Grüße aus Köln"
    assert read(path, encoding="cp1251")[-1] == "Grüße aus Köln".encode("cp1252").decode("cp1251")
    path.write_text("x" + "日本語" * 50_000)
    assert read(path) == ["x" + "日本語" * 50_000]


def test_late_bytes_that_do_not_fit_are_refused_with_their_line(crew, model):
    (crew.work / "a.txt").write_bytes("Grüße\n".encode() * 100_000 + b"K\xf6ln\n")
    command = ("batch", "run", "--input", "a.txt", "--prompt", "{item}")
    ran = crew(*command)
    assert (ran.code, model.requests, crew.json("batch", "list")) == (2, [], [])
    assert "line 100001" in ran.err and "--encoding" in ran.err
    assert crew.json(*command, "--encoding", "latin-1", "--dry-run")["total"] == 100_001
    assert "Unknown encoding" in crew(*command, "--encoding", "hex").err


@pytest.mark.parametrize(
    ("rows", "doubts"),
    [
        (",kg\nAnn,2\nBob,5\nTotal,7", ["Item 0 (line 2) looks like a row of units", "Item 3 (line 5) looks like a"]),
        ("(text),(text)\nAnn,tall", ["row of units"]),
        ('Ann,"1,200.50"\nBob,5\n,"1,205.50"', ["row of totals"]),
        ("Total Recall,1\nAnn,2\nBob,3", []),
    ],
)
def test_units_and_totals_are_pointed_out_in_the_preview_and_the_summary(crew, rows, doubts):
    (crew.work / "a.csv").write_text(f"name,weight\n{rows}\n")
    command = ("batch", "run", "--input", "a.csv", "--prompt", "{item}")
    found = crew.json(*command, "--dry-run").get("doubts", [])
    assert all(doubt in sentence for doubt, sentence in zip(doubts, found, strict=True))
    for shown in (crew(*command, "--dry-run").err, crew(*command).err.partition("Results:")[2]):
        assert all(sentence in shown for sentence in found)
    assert crew.json("batch", "status").get("doubts", []) == found
