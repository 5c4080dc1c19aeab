import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.batch import inputs, template

SHEET = 'name,city\nAnn Müller,"Köln, Süd"\nBob,Paris\n'
ROWS = [{"name": "Ann Müller", "city": "Köln, Süd"}, {"name": "Bob", "city": "Paris"}]
SEMICOLONS = "name;city\nAnn Müller;Köln, Süd\nBob;Paris\n"
OBJECTS = '{"name": "Ann Müller", "city": "Köln, Süd"}', '{"name": "Bob", "city": "Paris"}'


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
        ("a.jsonl", "\n\n".join(OBJECTS), ROWS),
        ("a.jsonl", f"[{','.join(OBJECTS)}]", ROWS),
        ("a", f"[\n{','.join(OBJECTS)}\n]", ROWS),
    ],
)
def test_files_as_windows_and_spreadsheets_save_them(tmp_path, encoding, name, text, expected):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert inputs.read(str(tmp_path / name)).items == expected


@given(
    st.lists(st.lists(st.text('ab,;\t"\n é', max_size=6).map(lambda t: f"x{t}x"), min_size=2, max_size=2), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([[], ["name"]]),
)
def test_what_a_csv_writer_saves_is_read_back(rows, separator, wanted):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows([["name", "note"], *rows])
    assert [[*item.values()] for item in inputs.parse(text.getvalue(), "a.csv", wanted, "csv").items] == rows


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
