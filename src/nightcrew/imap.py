"""Reading a mail folder over IMAP. Folders are opened read-only, so read marks stay as they are."""

import asyncio
import email
import email.policy
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from email.message import EmailMessage, MIMEPart
from urllib.parse import unquote

from imapclient import IMAPClient  # type: ignore[import-untyped]
from imapclient.exceptions import IMAPClientError, LoginError  # type: ignore[import-untyped]

from nightcrew.errors import NightcrewError, UsageError

TIMEOUT = 30.0
RENEW_IDLE, POLL = 300.0, 60.0  # routers forget a silent connection; POLL is for a server with no IDLE
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
# Not urlsplit: a password from .env may hold @, / or #.
_URL = re.compile(r"imap(s?)://([^:]+):(.*)@([\w.-]+|\[[\da-f:]+\])(?::(\d+))?(?:/(.*))?")


class MailError(NightcrewError):
    """The mail server cannot be reached, or refuses."""


@dataclass(frozen=True)
class Attachment:
    name: str
    media_type: str
    data: bytes


@dataclass(frozen=True)
class Mail:
    message: EmailMessage  # for its headers
    text: str
    attachments: list[Attachment]

    def header(self, name: str) -> str:
        return str(self.message.get(name, "")).encode(errors="replace").decode()


class Folder:
    """An open folder. Its methods block. A UID means the same mail only while `validity` stays the same."""

    def __init__(self, client: IMAPClient, name: str) -> None:
        self.client = client
        self.validity: int = client.select_folder(name, readonly=True)[b"UIDVALIDITY"]

    def uids(self, after: int = 0) -> list[int]:
        return sorted(uid for uid in self.client.search(["UID", f"{after + 1}:*"]) if uid > after)  # `*` is the last

    def fetch(self, uids: Sequence[int], section: str = "") -> Iterator[tuple[int, bytes]]:
        """Whole mails, or a section of each, such as `HEADER`. One that has been deleted is left out."""
        step = 500 if section else 1
        for start in range(0, len(uids), step):
            answer = self.client.fetch(uids[start : start + step], [f"BODY.PEEK[{section}]"])
            for uid, parts in sorted(answer.items()):
                yield from ((uid, data or b"") for name, data in parts.items() if name.startswith(b"BODY["))


@contextmanager
def connect(url: str, folder: str | None = None) -> Iterator[Folder]:
    """Open `imaps://USER:PASSWORD@HOST[:PORT][/FOLDER]`. `imap://` needs STARTTLS, except on this machine."""
    if not (parts := _URL.fullmatch(url)):
        raise UsageError("An imap_url looks like imaps://USER:PASSWORD@HOST.")
    secure, user, password, host, port, path = parts.groups()
    try:
        client = IMAPClient(host.strip("[]"), int(port) if port else None, ssl=bool(secure), timeout=TIMEOUT)
        try:
            if not secure and host not in _LOOPBACK:
                client.starttls()
            client.login(unquote(user), unquote(password))
            yield Folder(client, folder or unquote(path or "") or "INBOX")
        finally:
            with suppress(OSError):
                client.shutdown()
    except LoginError:
        raise MailError(f"The mail server {host} refused the login of {unquote(user)}. Check imap_url.") from None
    except (OSError, IMAPClientError) as error:
        raise MailError(f"Cannot read mail from {host}: {error}") from None


async def changes(url: str, folder: str | None = None) -> AsyncGenerator[None]:
    """Yields once it listens, and then whenever mail may have come. Raises MailError when the connection is lost.

    Read the mail over another connection. Waiting takes no thread.
    """
    with ExitStack() as stack:
        client = (await asyncio.to_thread(stack.enter_context, connect(url, folder))).client
        while not await asyncio.to_thread(client.has_capability, "IDLE"):
            yield
            await asyncio.sleep(POLL)
        while True:
            await asyncio.to_thread(client.idle)
            yield  # only now, so that no mail falls between the caller's look and the listening
            await _readable(client.socket().fileno(), RENEW_IDLE)
            await asyncio.to_thread(client.idle_done)


async def _readable(descriptor: int, limit: float) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), limit)
    finally:
        loop.remove_reader(descriptor)


def parse(raw: bytes) -> Mail:
    """Its text, from HTML if it has no other, and its files. A forwarded mail is a file."""
    message = email.message_from_bytes(raw, policy=email.policy.default)
    body = message.get_body(("plain", "html"))
    text = _text(body) if body else ""
    if not text and (body := message.get_body(("html",))):
        text = _text(body)
    return Mail(message, text, list(_attachments(message)))


def _text(part: MIMEPart) -> str:
    data = _bytes(part)
    try:
        text = data.decode(part.get_content_charset() or "utf-8", errors="replace")
    except LookupError:
        text = data.decode(errors="replace")
    if part.get_content_subtype() == "html":
        from markdownify import markdownify

        text = markdownify(text, heading_style="ATX")
    return text.replace("\r\n", "\n").replace("\0", "").strip()


def _attachments(part: MIMEPart) -> Iterator[Attachment]:
    kind = part.get_content_type()
    if part.get_content_maintype() == "multipart":
        for child in part.iter_parts():
            yield from _attachments(child)
    elif kind == "message/rfc822":
        yield Attachment(part.get_filename() or "forwarded.eml", kind, part.get_content().as_bytes())
    elif part.get_filename() or part.is_attachment() or kind not in ("text/plain", "text/html"):
        name = re.split(r"[/\\]", part.get_filename() or "")[-1].strip(". ")
        yield Attachment(name or f"attachment.{part.get_content_subtype()}", kind, _bytes(part))


def _bytes(part: MIMEPart) -> bytes:
    return data if isinstance(data := part.get_payload(decode=True), bytes) else b""
