"""`mail:CHANNEL[:FOLDER]`: the mails in a folder of that channel's mailbox."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from email.utils import parseaddr

from nightcrew import imap
from nightcrew.errors import UsageError, unknown
from nightcrew.jobs.sources import Item, Look, Source, Watch

_NAMING = "HEADER.FIELDS (MESSAGE-ID FROM DATE SUBJECT)"
_SHOWN = ("Subject", "From", "To", "Cc", "Date")


class Mail(Source):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._channel, _, self._folder = watch.address.partition(":")
        self._url()

    def _url(self) -> str:
        channels = self.watch.home.config.channels
        if self._channel not in channels:
            raise unknown("channel", self._channel, channels)
        if not (url := channels[self._channel].imap_url):
            raise UsageError(f"The channel '{self._channel}' needs an imap_url in config.yaml to be watched.")
        return url

    async def items(self, look: Look) -> AsyncIterator[Item]:
        reading = self._read(look)
        while item := await asyncio.to_thread(next, reading, None):
            yield item

    async def listen(self, changed: Callable[[], None]) -> None:
        async with aclosing(imap.changes(self._url(), self._folder)) as changes:
            async for _ in changes:
                changed()

    def _read(self, look: Look) -> Iterator[Item]:
        """A key comes from the mail itself, so that a folder which is numbered afresh brings nothing twice."""
        with imap.connect(url := self._url(), self._folder) as folder:
            numbering = f"{_digest(url.encode())} {folder.validity}"
            last = look.cursor.get(numbering, 0)
            uids = folder.uids(after=last)
            for uid, headers in folder.fetch(uids, _NAMING):
                key = _digest(headers) if re.search(rb"(?im)^message-id:", headers) else None
                if key is None or look.wants(key):
                    for _, raw in folder.fetch([uid]):
                        yield from self._item(key or _digest(raw), raw)
            look.cursor = {numbering: max(uids, default=last)}

    def _item(self, key: str, raw: bytes) -> Iterator[Item]:
        try:
            mail = imap.parse(raw)
            head = [f"{name}: {mail.header(name)}" for name in _SHOWN if name in mail.message]
            if self._is_ours(mail):
                return
        except Exception:  # the parser has faults on some malformed headers, and one mail must not stop the rest
            yield Item(key, raw.decode(errors="replace"))
            return
        head += [f"Attached: {file.name}" for file in mail.attachments]
        yield Item(key, "\n".join([*head, "", mail.text]), [(file.name, file.data) for file in mail.attachments])

    def _is_ours(self, mail: imap.Mail) -> bool:
        """A result that is mailed to the watched folder must not start the job again."""
        ours = {parseaddr(each.sender)[1] for each in self.watch.home.config.channels.values() if each.sender}
        return "Auto-Submitted" in mail.message and parseaddr(mail.header("From"))[1] in ours


def _digest(data: bytes) -> str:
    return hashlib.sha256(b" ".join(data.split())).hexdigest()[:32]
