"""Mail, by IMAP. A From line is easily forged, so no mail is `addressed`: only a reply to one of ours is heard."""

import asyncio
import base64
import re
import time
from contextlib import aclosing
from datetime import UTC, datetime
from email.message import Message as Headers
from email.parser import BytesHeaderParser
from email.utils import getaddresses
from hashlib import sha256

from nightcrew import imap
from nightcrew.chats.inbox import CATCH_UP, Inbox
from nightcrew.chats.incoming import File, Incoming, Quote
from nightcrew.chats.service import Service
from nightcrew.delivery.channels.mail import SECRET_ID, receipt_of
from nightcrew.runs.lifecycle import id_for
from nightcrew.text import clip

QUOTE_SHARE = 20_000
# How a mail program begins a quoted mail whose lines it does not mark.
_QUOTED_MAIL = re.compile(
    r"""(?mx)
      ^-{2,}\ ?\w[^\n-]{5,40}\ ?-{2,}\ *$                       # -----Original Message-----
    | ^(?:(?:_{10,}|---)\ *\n+)?                                # a rule, and then its headers
      \**(?:From|Von|De|Da|Van)\ ?:[^\n]*\n\**[\w ]{2,20}:
    """
)
# "On Monday at 9:00, Ann <ann@example.com> wrote:", in any language, and perhaps wrapped.
_ATTRIBUTION = re.compile(
    r"(?m)^(?:(?:On|Am|Le|El|Il|Op) [^\n]{0,150}\d[^\n]{0,150}(?<!:)\n)?"
    r"(?!> )[^\n]{0,200}(?:@|\d:\d\d|wrote|schrieb|écrit|escribió)[^\n]{0,200}: *\n\s{0,9}(?=^>)"
)
_SIGNATURE = re.compile(r"(?m)^(?:-- ?|Sent from my [\w ]+|Get Outlook for .+)$(?:\n(?!>).*)*")


class Mail(Service):
    has_buttons = False

    @property
    def account(self) -> str:
        return id_for(re.sub(r"(://[^:]+):.*@", r"\1@", str(self.settings.imap_url)))  # without the password

    async def listen(self, inbox: Inbox) -> None:
        async with aclosing(imap.changes(str(self.settings.imap_url))) as changes:
            async for _ in changes:
                position, replies = await asyncio.to_thread(self._read, inbox, inbox.recall("position"))
                for reply in replies:
                    inbox.hear(reply)
                inbox.remember("position", position)

    async def fetch(self, file: File) -> bytes:
        return base64.b64decode(file.source)

    async def faults(self) -> list[str]:
        def log_in() -> None:
            with imap.connect(str(self.settings.imap_url)):
                return

        await asyncio.to_thread(log_in)
        allowed = [user.lower() for user in self.settings.allowed_users]
        faults = [f"'{user}' in allowed_users is no mail address." for user in allowed if "@" not in user]
        if (to := getaddresses(self.settings.to)) and not any(address.lower() in allowed for _, address in to):
            faults.append(
                "No address of `to` is in allowed_users. A reply counts only from the address that got the mail."
            )
        return faults

    def _read(self, inbox: Inbox, position: list[int] | None) -> tuple[list[int], list[Incoming]]:
        """The folder may be someone's whole inbox, so only replies to us are read past their headers."""
        with imap.connect(str(self.settings.imap_url)) as folder:
            last = position[1] if position and position[0] == folder.validity else 0
            since = datetime.fromtimestamp(time.time() - CATCH_UP, UTC).date()
            uids = sorted(uid for uid in folder.client.search(["UID", f"{last + 1}:*", "SINCE", since]) if uid > last)
            headers = {uid: BytesHeaderParser().parsebytes(raw) for uid, raw in folder.fetch(uids, "HEADER")}
            wanted = [
                uid
                for uid, each in headers.items()
                if _secret(each) and not _is_automatic(each) and inbox.allows(_sender(each))
            ]
            replies = [_incoming(headers[uid], raw) for uid, raw in folder.fetch(wanted)]
            return [folder.validity, max(uids, default=last)], replies


def _sender(headers: Headers) -> str:
    senders = getaddresses([str(line) for line in headers.get_all("From", [])])
    return senders[0][1].lower() if len(senders) == 1 else ""


def _secret(headers: Headers) -> str | None:
    """The id of the newest mail of ours that it answers."""
    found = SECRET_ID.findall(f"{headers.get('References', '')} {headers.get('In-Reply-To', '')}")
    return found[-1] if found else None


def _is_automatic(headers: Headers) -> bool:
    """An out-of-office reply, a bounce, a read receipt, or a mail of our own."""
    return (
        not str(headers.get("Auto-Submitted", "no")).strip().lower().startswith("no")
        or str(headers.get("Precedence", "")).strip().lower() in ("bulk", "junk", "list", "auto_reply")
        or any(name in headers for name in ("X-Autoreply", "X-Autorespond", "X-Failed-Recipients"))
        or str(headers.get("Return-Path", "")).strip() == "<>"
        or headers.get_content_type() == "multipart/report"
        or bool(
            re.match(r"(?i)\s*(automatic reply|auto-?reply|out of (the )?office)\b", str(headers.get("Subject", "")))
        )
    )


def _incoming(headers: Headers, raw: bytes) -> Incoming:
    mail, sender = imap.parse(raw), _sender(headers)
    text, quote = split_reply(mail.text)
    files = [
        File(each.name, base64.b64encode(each.data).decode(), len(each.data), each.media_type)
        for each in mail.attachments
    ]
    return Incoming(
        str(headers.get("Message-ID", "")).encode(errors="replace").decode().strip() or sha256(raw).hexdigest(),
        sender,
        sender,
        time.time(),
        text,
        [Quote("quoted in the mail", clip(quote, QUOTE_SHARE))] if quote else [],
        [file for file in files if not file.media_type.endswith("-signature")],
        reply_to=receipt_of(sender, str(_secret(headers))),
        addressed=False,
    )


def split_reply(text: str) -> tuple[str, str]:
    """What the person wrote, with any quotes that they answer line by line, and the quoted mail below that."""
    at = found.start() if (found := _QUOTED_MAIL.search(text)) else len(text)
    lines, quote = _SIGNATURE.sub("", _ATTRIBUTION.sub("", text[:at])).split("\n"), []
    while lines and (lines[-1].startswith(">") or not lines[-1].strip()):
        quote.append(lines.pop())
    return "\n".join(lines).strip(), "\n".join([*reversed(quote), text[at:]]).strip()
