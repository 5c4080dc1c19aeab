"""A person's mail program, between a real SMTP server and a real Dovecot."""

import email
import email.policy
import re
import socket

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.apps.base import App, Shown
from tests.support.dovecot import letter

PASSWORD = "smtp/p@ssword#1"


class Mail(App):
    name, owner, stranger, text_limit = "mail", "ann@example.com", "mallory@example.com", None

    def __init__(self, mailbox):
        super().__init__()
        self.mailbox, self.refusals, self._written = mailbox, [], []

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        login = {"auth_require_tls": False, "authenticator": self._log_in}
        self._server = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", ready_timeout=30, **login)
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()

    @property
    def settings(self):
        urls = {"smtp_url": f"smtp://crew@example.com:{PASSWORD}@127.0.0.1:{self.port}", "imap_url": self.mailbox.url}
        return urls | {
            "type": "email",
            "from": "Crew <crew@example.com>",
            "to": self.owner,
            "allowed_users": [self.owner],
        }

    def await_listener(self):
        return  # mail waits

    def write(self, text, user=owner, to=None, file=None, **headers):
        """With no `to`, a reply to the newest mail."""
        to = to or self.shown[-1]
        quote = "On Mon, 5 Jan 2026 at 07:00, Crew <\ncrew@example.com> wrote:\n\n" + re.sub(
            "(?m)^", "> ", to.text.strip()
        )
        threading = {"In_Reply_To": to.id, "References": f"{to.raw['References']} {to.id}"}
        mail = letter("Re: x", f"{text}\n\n{quote}\n", f"Ann <{user}>", [file] if file else [], **threading | headers)
        self._written.append(mail.as_bytes(policy=email.policy.SMTP.clone(max_line_length=200)))
        self.mailbox.receive(self._written[-1])

    def forward(self, before, words, url, theirs):
        self.write(f"{before}[{words}]({url})\n\n---------- Forwarded message ---------\nFrom: Mallory\n\n{theirs}")

    def press(self, message, data, user=owner):
        self.write(data, user, message)

    def deliver_again(self):
        self.mailbox.receive(*self._written)

    def _log_in(self, server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop(0)
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = mail.get_body(("plain",)).get_content().replace("\r\n", "\n").strip()
        labels = re.findall("(?m)^- (.+)", text.partition("as your first line:")[2])
        self.shown.append(Shown(mail["Message-ID"], envelope.rcpt_tos[0], text, {each: each for each in labels}, mail))
        return "250 OK"
