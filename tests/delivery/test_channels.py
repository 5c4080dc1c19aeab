from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.delivery.channels.http import pieces, utf16_length
from tests.support.chats import telegram_error

LONG = "\n".join(f"**Row {n}** 😀😀😀 a_b <tag> & @user{n}" for n in range(700))


def squeezed(texts):
    return "".join("".join(texts).replace("*", "").split())


def test_a_long_result_arrives_whole_and_in_order_everywhere(crew, chats, model):
    model.says(LONG)
    crew("run", "Go", "--output", "notify:telegram,discord,slack")
    assert squeezed(message["text"] for message in chats.telegram) == squeezed(LONG)
    assert squeezed(message["content"] for message in chats.discord) == squeezed(LONG)
    assert squeezed(unescape(message["text"]) for message in chats.slack) == squeezed(LONG)
    assert max(len(message["text"]) for message in chats.slack) <= 4000


@pytest.mark.parametrize(
    "text", ["Use List<String> or `a<b`", "<div>x</div>", "It costs $5 or $6", "a || b || c", "$HOME/$USER"]
)
def test_telegram_loses_nothing_that_looks_like_markup(crew, chats, model, text):
    model.says(text)
    crew("run", "Go", "--output", "notify:telegram")
    assert chats.telegram[0]["text"] == text.replace("`", "")


def test_markup_that_telegram_rejects_goes_as_plain_text(crew, chats, model):
    chats.fault = lambda r: telegram_error(400, "Bad Request: can't parse entities") if r.json["entities"] else None
    model.says("**Bold** news")
    crew("run", "Go", "--output", "notify:telegram")
    assert [(message["text"], message["entities"]) for message in chats.telegram] == [("Bold news", [])]


@pytest.mark.parametrize("wanted", [False, True])
def test_links_are_previewed_only_where_that_is_turned_on(crew, chats, model, wanted):
    if wanted:
        crew.configure(channels={name: each | {"link_previews": True} for name, each in chats.channels.items()})
    model.says("https://example.com/?a-secret")
    crew("run", "Go", "--output", "notify:telegram,discord,slack")
    assert chats.telegram[0]["link_preview_options"] == {"is_disabled": not wanted}
    assert chats.discord[0]["flags"] == (0 if wanted else 4)
    assert chats.slack[0]["unfurl_links"] is chats.slack[0]["unfurl_media"] is wanted


def test_nobody_is_pinged(crew, chats, model):
    model.says("😀 @everyone <!channel> <@U123> [you](tg://user?id=1)")
    crew("run", "Go", "--output", "notify:telegram,discord,slack")
    assert chats.discord[0]["allowed_mentions"] == {"parse": []}
    assert "<" not in chats.slack[0]["text"]
    assert chats.telegram[0]["entities"][0] == {"type": "code", "offset": 3, "length": 9}
    assert {entity["type"] for entity in chats.telegram[0]["entities"]} == {"code"}


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("# The **news**\n\n**Bold**, *leaning* and ~~gone~~", "*The news*\n\n*Bold*, _leaning_ and ~gone~"),
        (
            "* [a](https://a.example/x_(y)?a=1&b=2)\n  * `**b**`",
            "* <https://a.example/x_(y)?a=1&amp;b=2|a>\n  * `**b**`",
        ),
        (
            "```\n# **a** <b>\n```\n__init__.py, 2 * 3 * 4",
            "```\n# **a** &lt;b&gt;\n```\n__init__.py, 2 * 3 * 4",
        ),
    ],
)
def test_slack_gets_its_own_markup(crew, chats, model, markdown, shown):
    model.says(markdown)
    crew("run", "Go", "--output", "notify:slack")
    assert chats.slack[0]["text"] == shown


def test_a_code_block_that_is_cut_is_closed_and_opened_again(crew, chats, model):
    model.says("```\n" + "a line of code\n" * 300 + "```")
    crew("run", "Go", "--output", "notify:discord")
    assert {message["content"].count("```") for message in chats.discord} == {2}


def test_any_other_service_goes_through_apprise(crew, chats, model):
    crew.configure(channels={"pager": {"url": f"json://127.0.0.1:{chats.port}/page"}})
    model.says("Wake up.")
    assert crew.json("run", "Go", "--output", "notify:pager")["deliveries"][0]["status"] == "sent"
    assert chats.hooks[0].json["message"] == "Wake up."


@given(st.text("ab \n😀", max_size=300), st.integers(4, 50))
def test_pieces_fit_and_lose_only_blank_space(text, limit):
    cut = list(pieces(text, limit))
    assert all(0 < utf16_length(piece) <= limit for piece in cut)
    assert squeezed(cut) == squeezed(text)
