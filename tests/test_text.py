import subprocess
import sys

import pytest

from nightcrew.errors import UsageError
from nightcrew.text import decode, encoding_of

SAVED = [
    ("姓名,城市\n张三,北京\n李四,上海\n", "gbk"),
    ("名前,都市\n田中,東京\nこんにちは①\n", "cp932"),
    ("jméno;město\nDvořák;Plzeň\n", "cp1250"),
    ("Zażółć gęślą jaźń, Łódź\n", "cp1250"),
    ("Привет, как дела\n", "cp1251"),
    ("name,price\nTea,£3\nCake,£4\n", "cp1252"),
    ("naïve café", "cp1252"),
    ("café", "cp1252"),
    ("a\xa0b: 1\n", "cp1252"),
    ("costs 5 € — “quoted”\n", "cp1252"),
    ("\x1b[31mcafé\x1b[0m\n", "cp1252"),
    ("\x1b[31mred\x1b[0m\n", "ascii"),
    ("hello, wörld\n", "utf-16-le"),
    ("hello, wörld\n", "utf-16-be"),
    ("hello, wörld\n", "utf-32"),
    ("plain line\n" * 30_000 + "Grüße\n", "utf-8"),
    ("plain line\n" * 30_000 + "Grüße\n", "cp1252"),
    ("plain line\n" * 30_000 + "今天的天气很好\n", "gbk"),
]


@pytest.mark.parametrize(("text", "encoding"), SAVED, ids=lambda value: ascii(value[-12:]))
def test_a_file_is_read_as_it_was_saved(text, encoding):
    assert decode(text.encode(encoding), "file") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_the_start_of_a_file_may_end_inside_a_character(encoding):
    text = "今天的天气很好。我们去公园散步" * 20
    data = text.encode(encoding)
    assert data.decode(encoding_of(data[:-1])) == text


def test_one_torn_character_garbles_no_other():
    with pytest.raises(UsageError, match="file:21: A character here is damaged"):
        decode("Grüße\n".encode() * 20 + b"\xc3\n", "file")


def test_a_picture_is_refused():
    with pytest.raises(UsageError, match="not a text file"):
        decode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1" + bytes(range(256)), "file")


def test_a_plain_file_loads_no_detector():
    code = "import sys, nightcrew.text as t; t.decode('é'.encode(), ''); print('chardet' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
