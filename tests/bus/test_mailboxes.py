from concurrent.futures import ThreadPoolExecutor

import pytest

from nightcrew.bus import mailboxes, reading
from nightcrew.runs import owners


def texts(crew, name):
    return [message["body"]["text"] for message in crew.json("bus", "drain", "--as", name)]


def test_a_message_arrives_once_with_its_tag(crew):
    crew.configure(bus={"name": "home"})
    assert crew.json("bus", "send", "home", "-", "--as", "ann", stdin="Grüße\r\n".encode("utf-16"))["sent"]
    [message] = crew.json("bus", "drain")
    assert message == {"id": message["id"], "from": "ann", "source": "peer-bus", "body": {"text": "Grüße"}}
    assert crew.json("bus", "drain") == []
    assert crew.json("bus", "peers") == ["ann"]
    assert crew.json("runs", "list") == []


def test_a_broadcast_reaches_all_but_its_sender(crew):
    for name in ("ann", "bob"):
        crew("bus", "drain", "--as", name)
    crew("bus", "broadcast", "Hello", "--as", "ann")
    assert (texts(crew, "ann"), texts(crew, "bob")) == ([], ["Hello"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bbo", "Hi"], "Unknown mailbox 'bbo'. Did you mean 'bob'?"),
        (["bob", " "], "empty"),
        (["bob", "x" * 50_000], "longer than the limit"),
        (["bob", "Hi", "--as", "a b"], "cannot name a mailbox"),
    ],
    ids=["unknown", "empty", "long", "name"],
)
def test_a_bad_send_is_refused_and_leaves_nothing(crew, arguments, words):
    crew("bus", "drain", "--as", "bob")
    ran = crew("bus", "send", *arguments)
    assert ran.code == 2 and words in ran.err
    assert (texts(crew, "bob"), crew.json("bus", "peers", "--as", "bob")) == ([], [])


def test_a_full_mailbox_refuses_and_holds_up_no_other(crew, monkeypatch):
    monkeypatch.setattr(mailboxes, "MAILBOX_LIMIT", 1)
    for name in ("ann", "bob"):
        crew("bus", "drain", "--as", name)
    crew("bus", "send", "ann", "One")
    assert "is full" in crew("bus", "send", "ann", "Two").err
    assert crew.json("bus", "broadcast", "All") == {"broadcast": True, "full": ["ann"]}
    assert (texts(crew, "ann"), texts(crew, "bob")) == (["One"], ["All"])


def test_racing_senders_and_drains_keep_order_and_double_nothing(crew):
    home, me = crew.home, owners.me(crew.home)
    mailboxes.open_mailbox(home, "hub")

    def work(name):
        taken = []
        for number in range(20):
            mailboxes.send(home, name, "hub", {"n": number})
            taken += reading.drain(home, "hub", me) if number % 3 == 1 else []
        return taken

    with ThreadPoolExecutor() as pool:
        drains = list(pool.map(work, "abc"))
    everything = [(message.sender, message.body["n"]) for taken in drains for message in taken]
    assert sorted(everything) == [(name, number) for name in "abc" for number in range(20)]
    for taken in drains:
        for name in "abc":
            numbers = [message.body["n"] for message in taken if message.sender == name]
            assert numbers == sorted(numbers)
