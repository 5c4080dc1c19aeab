import asyncio
from contextlib import aclosing

import pytest

from nightcrew import imap
from tests.support.dovecot import PASSWORD, letter


def test_new_mail_is_heard_and_read_and_stays_unread(mailbox):
    mailbox.receive(letter("Old"))

    async def hear():
        async with aclosing(imap.changes(mailbox.url)) as changes:
            await anext(changes)
            mailbox.receive(letter("Grüße", "Zwölf", files=[("../a.pdf", "application/pdf", b"%PDF")]))
            await asyncio.wait_for(anext(changes), 20)

    asyncio.run(hear())
    with imap.connect(mailbox.url) as folder:
        [(uid, raw)] = folder.fetch(folder.uids(after=1))
        assert folder.uids(after=uid) == []
    mail = imap.parse(raw)
    assert (mail.header("Subject"), mail.text) == ("Grüße", "Zwölf")
    assert mail.attachments == [imap.Attachment("a.pdf", "application/pdf", b"%PDF")]
    assert mailbox.read_marks() == []


def test_a_refusal_names_its_cause_and_not_the_password(mailbox):
    with (
        pytest.raises(imap.MailError, match="refused the login") as refused,
        imap.connect(mailbox.url.replace(PASSWORD, "a/b@c#d")),
    ):
        pass
    assert "a/b" not in str(refused.value)
    with pytest.raises(imap.MailError, match="Nowhere"), imap.connect(mailbox.url, "Nowhere"):
        pass


def test_a_mail_of_html_alone_in_an_unknown_charset_is_read():
    raw = (
        b"Subject: \xff\r\nContent-Type: text/html; charset=x-odd\r\n\r\n<p>See <a href='https://a.example'>it</a></p>"
    )
    mail = imap.parse(raw)
    assert (mail.text, mail.attachments) == ("See [it](https://a.example)", [])
    assert mail.header("Subject").encode()
