"""Mail, by SMTP. Each has a random Message-ID, which a reply bears as its proof that it answers a mail of ours."""

import asyncio
import re
import secrets
import smtplib
import ssl
from contextlib import closing
from dataclasses import asdict
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, getaddresses, parseaddr
from urllib.parse import unquote

from markdown_it import MarkdownIt

from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError, required, settings_of
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.runs import blobs
from nightcrew.runs.lifecycle import id_for
from nightcrew.text import one_line

TIMEOUT = 60.0
SECRET_ID = re.compile(r"<nightcrew\.[0-9a-f]{32}@[^<>\s]+>")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# Not urlsplit: a password from .env may hold @, / or #.
_URL = re.compile(r"smtp(s?)://(?:([^:]+):(.*)@)?([\w.-]+|\[[\da-f:]+\])(?::(\d+))?/?")
# With no images, opening a mail fetches no address that a model wrote.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)
_STYLE = "table{border-collapse:collapse}td,th{border:1px solid #ccc;padding:4px 8px}pre{white-space:pre-wrap}"


class MailChannel:
    repeatable = False
    file_limit = 15_000_000  # Base64 adds a third, and most servers stop at 25 MB

    def __init__(self, home: Home, route: Route) -> None:
        settings, (name, target, _) = settings_of(home, route), route.channel
        if not (url := _URL.fullmatch(required(settings.smtp_url, route, "smtp_url"))):
            raise UsageError(f"config.yaml: channels.{name}.smtp_url looks like smtps://USER:PASSWORD@HOST.")
        self._home, self._url, self._from = home, url, required(settings.sender, route, "from")
        named = required(target or ", ".join(settings.to), route, "to")
        self._to = [address for _, address in getaddresses([named.replace(";", ",").strip(", ")])]
        if not all(re.fullmatch(r"[^@\s]+@[^@\s]+", each) for each in (parseaddr(self._from)[1], *self._to)):
            raise UsageError(f"config.yaml: channels.{name}: write `from` and `to` as name@example.com.")
        # A mail for each, so that no recipient learns the secret of another.
        self.branches = [Route("notify", f"{name}:{each}") for each in self._to] if len(self._to) > 1 else []

    def split(self, message: Message) -> list[Part]:
        links = [f"{button['label']}: <{button['url']}>" for button in message.buttons if "url" in button]
        if choices := [f"- {button['label']}" for button in message.buttons if "data" in button]:
            links.append("\n".join(["Reply with one of these as your first line:", *choices]))
        topic = message.facts.get("job") or message.facts.get("run_id") or message.id
        return [
            {"subject": message.title, "text": "\n\n".join([message.text, *links]), "thread": id_for(f"mail {topic}")}
            | {"attachments": [asdict(file) for file in message.files]}
        ]

    async def send(self, part: Part, *, again: bool) -> str:
        for recipient in self._to:
            mail = self._mail(part, recipient)
            await asyncio.to_thread(self._hand_over, mail)
        return receipt_of(recipient, mail["Message-ID"])

    def _mail(self, part: Part, recipient: str) -> EmailMessage:
        mail, domain = EmailMessage(SMTP.clone(cte_type="7bit")), parseaddr(self._from)[1].rpartition("@")[2]
        mail["From"], mail["To"], mail["Subject"] = self._from, recipient, one_line(part["subject"], 150)
        mail["Date"], mail["Message-ID"] = formatdate(localtime=True), f"<nightcrew.{secrets.token_hex(16)}@{domain}>"
        mail["In-Reply-To"] = mail["References"] = f"<thread.{part['thread']}@{domain}>"
        mail["Auto-Submitted"], mail["X-Auto-Response-Suppress"] = "auto-generated", "All"
        mail.set_content(part["text"])
        html = f"<html><head><style>{_STYLE}</style></head><body>{_MARKDOWN.render(part['text'])}</body></html>"
        mail.add_alternative(html, subtype="html")
        for file in (blobs.Blob(**each) for each in part["attachments"]):
            kind = "application/octet-stream" if file.media_type.startswith("message/") else file.media_type
            mail.add_attachment(blobs.read(self._home, file), *kind.split("/", 1), filename=one_line(file.name, 200))
        return mail

    def _hand_over(self, mail: EmailMessage) -> None:
        sending = False
        try:
            with closing(self._connect()) as server:
                self._log_in(server)
                sending = True
                server.sendmail(parseaddr(self._from)[1], [mail["To"]], _on_the_wire(mail))
        except smtplib.SMTPRecipientsRefused as error:
            raise _refusal(*next(iter(error.recipients.values()))) from None
        except smtplib.SMTPResponseException as error:
            raise _refusal(error.smtp_code, error.smtp_error) from None
        except (smtplib.SMTPNotSupportedError, ssl.SSLCertVerificationError) as error:
            raise NightcrewError(f"The mail server cannot be used safely: {error} Check smtp_url.") from None
        except OSError as error:
            if sending:
                raise UnconfirmedError(f"It was sent, but no answer came ({error}).") from None
            raise RetryError(f"Cannot connect to {self._url[4]}: {error}.") from None

    def _connect(self) -> smtplib.SMTP:
        secure, _, _, host, port = self._url.groups()
        if secure:
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(host.strip("[]"), int(port or 465), timeout=TIMEOUT, context=context)
        return smtplib.SMTP(host.strip("[]"), int(port or 587), timeout=TIMEOUT)

    def _log_in(self, server: smtplib.SMTP) -> None:
        secure, user, password, host, _ = self._url.groups()
        if not secure and host.strip("[]") not in _LOOPBACK:
            server.starttls(context=ssl.create_default_context())
        if user:
            server.login(unquote(user), unquote(password))


def receipt_of(recipient: str, message_id: str) -> str:
    """A secret counts only from the address that it was sent to."""
    return f"{recipient.lower()}:{message_id}"


def _on_the_wire(mail: EmailMessage) -> bytes:
    """Headers are folded late, because an id that is too long for its line would be encoded, and lost to a reply."""
    return mail.as_bytes(policy=mail.policy.clone(max_line_length=200))


def _refusal(code: int, said: bytes | str) -> NightcrewError:
    message = f"SMTP {code}: {one_line(said.decode(errors='replace') if isinstance(said, bytes) else said, 300)}"
    return RetryError(message) if code < 500 else NightcrewError(message)
