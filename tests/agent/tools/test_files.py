"""`read_file` and `edit_file`, on files as they are saved."""

import re

import pytest

from tests.support.model import call


@pytest.fixture
def results(crew, model):
    def of(*calls):
        model.says(list(calls), "Done.")
        crew("run", "Go")
        return model.last.results

    return of


@pytest.mark.parametrize("padding", [0, 1_100_000])
def test_a_log_with_carriage_returns_shows_every_line_once(crew, results, padding):
    lines = [f"step {n} 10%\r50%\rdone\n" for n in range(7)]
    (crew.work / "log").write_bytes(("123456789\n" * padding + "".join(lines)).encode())
    told = results(*(call("read_file", path="log", offset=padding + first, limit=3) for first in (1, 4, 7)))
    assert [int(n) - padding for n in re.findall(r"from offset (\d+)", "".join(told))] == [4, 7]
    assert re.sub(r"\[more.*?]", "", "".join(told)) == "".join(lines)


@pytest.mark.parametrize("padding", [0, 1_100_000])
def test_every_page_has_the_encoding_of_the_whole(crew, results, padding):
    text = "Zażółć gęślą jaźń, Łódź\n" + "123456789\n" * padding + "Ł3\n"
    (crew.work / "f").write_bytes(text.encode("cp1250"))
    assert results(call("read_file", path="f", offset=padding + 2)) == ["Ł3\n"]


def test_a_page_ends_at_its_size_and_a_long_line_hides_no_other(crew, results):
    (crew.work / "f").write_text("é" * 15_000 + "\n" + "é" * 25_000 + "\nlast")
    first, second, third = results(*(call("read_file", path="f", offset=offset) for offset in (1, 2, 3)))
    assert first == "é" * 15_000 + "\n[more follows, from offset 2]"
    assert second.endswith("with the shell]\n[more follows, from offset 3]")
    assert third == "last"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "text", "word"),
    [
        ("cp1252", "Tea costs £3", "€"),
        ("gbk", "今天的天气很好", "北京"),
        ("cp932", "今日は良い天気です", "表"),
        *((encoding, "\ufeffGrüße", "€") for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")),
    ],
)
def test_what_was_shown_can_be_edited(crew, results, encoding, text, word, end):
    (file := crew.work / "f").write_bytes(f"{text}\none\ntwo\n".replace("\n", end).encode(encoding))
    shown = f"{text.lstrip(chr(0xFEFF))}\none\n"
    read, _ = results(
        call("read_file", path="f", limit=2), call("edit_file", path="f", old=shown, new=f"{word}\n{shown}{word}\n")
    )
    assert read == f"{shown}[more follows, from offset 3]"
    bom = text[0] * text.startswith("\ufeff")
    assert file.read_bytes() == f"{bom}{word}\n{shown}{word}\ntwo\n".replace("\n", end).encode(encoding)


def test_an_edit_keeps_mixed_line_ends_and_damaged_bytes(crew, results):
    start = "Grüße\n".encode() * 20
    (file := crew.work / "f").write_bytes(start + b"a \xc3\r\nb\nc\r\n")
    read, _ = results(
        call("read_file", path="f", offset=20),
        call("edit_file", path="f", old="a \ufffd\nb\nc\n", new="a \ufffd\nB\nB\nc\n"),
    )
    assert (read, file.read_bytes()) == ("Grüße\na \ufffd\nb\nc\n", start + b"a \xc3\r\nB\nB\nc\r\n")


def test_an_edit_is_refused_for_what_the_encoding_cannot_hold(crew, results):
    (file := crew.work / "f").write_bytes(b"Tea costs \xa33\n")
    (told,) = results(call("edit_file", path="f", old="Tea", new="茶"))
    assert "cp1252, which cannot hold '茶'" in told
    assert file.read_bytes() == b"Tea costs \xa33\n"
