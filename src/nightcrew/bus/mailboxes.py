"""Named, durable mailboxes. A plain transport: it holds no policy, and wakes nobody."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import JSON, Boolean, Column, ColumnElement, Index, Integer, String, Table, func, select

from nightcrew.errors import ConflictError, NotFoundError, UsageError, suggest
from nightcrew.home import Home
from nightcrew.runs.spec import BUILT_IN_AGENT
from nightcrew.runs.tools import as_text
from nightcrew.store.schema import Serial, Time, metadata
from nightcrew.text import clip

SOURCE = "peer-bus"
MESSAGE_LIMIT = 50_000  # characters of a body, as JSON
MAILBOX_LIMIT = 10_000  # unread messages
# How many a drain takes, by their failures, so that a bad one ends up alone. After the last it is set aside.
GROUPS = (300, 10, 1, 1)
NETWORK = "*"  # where a broadcast waits for the bridge

mailboxes = Table(
    "bus_mailboxes",
    metadata,
    Column("name", String, primary_key=True),
    Column("bridged", Boolean, nullable=False),  # a peer on the network: the bridge empties its mailbox
)
messages = Table(
    "bus_messages",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("mailbox", String, nullable=False),
    Column("sender", String, nullable=False),
    Column("body", JSON, nullable=False),
    Column("hops", Integer, nullable=False),  # how often it has been passed on
    Column("sent_at", Time, nullable=False),
    Column("holder", String, index=True),  # who has drained it, and is not done with it
    Column("failures", Integer, nullable=False, server_default="0"),
    Index("bus_messages_by_mailbox", "mailbox", "seq"),
)
FREE = messages.c.holder.is_(None)
READABLE = FREE & (messages.c.failures < len(GROUPS))
SET_ASIDE = FREE & ~READABLE


@dataclass(frozen=True)
class Message:
    seq: int
    id: str
    mailbox: str
    sender: str
    body: Any
    hops: int
    sent_at: float
    holder: str | None
    failures: int

    @property
    def text(self) -> str:
        """peerbus's clients put their words in any of these places."""
        fields = self.body if isinstance(self.body, dict) else {}
        return as_text(next((fields[key] for key in ("text", "message", "content") if key in fields), self.body))

    def described(self) -> dict[str, Any]:
        return {"id": self.id, "from": self.sender, "source": SOURCE, "body": self.body}


def own_name(home: Home, name: str | None = None) -> str:
    name = (home.config.bus.name or BUILT_IN_AGENT) if name is None else name
    if not re.fullmatch(r"\w[\w.:@-]{0,63}", name):
        raise UsageError(f"{name!r} cannot name a mailbox. Use up to 64 letters, digits and _ . : @ -")
    return name


def open_mailbox(home: Home, name: str | None) -> str:
    """Make sure that an agent of this home has its mailbox, and return its name."""
    name = own_name(home, name)
    with home.db.write():
        bridged = home.db.value(select(mailboxes.c.bridged).where(mailboxes.c.name == name))
        if bridged is None:
            home.db.execute(mailboxes.insert(), {"name": name, "bridged": False})
        elif bridged:
            if home.config.bus.mcp_server and name != own_name(home):
                raise ConflictError(f"'{name}' is a peer on the peerbus network. Choose another name.")
            home.db.execute(mailboxes.update().where(mailboxes.c.name == name).values(bridged=False))
    return name


def known(home: Home) -> dict[str, bool]:
    """Each mailbox that exists, and whether it is across the bridge."""
    bus = home.config.bus
    rows = home.db.rows(select(mailboxes))
    found = {row["name"]: row["bridged"] for row in rows if bus.mcp_server or not row["bridged"]}
    return dict(sorted((found | ({own_name(home): False} if bus.name or bus.mcp_server else {})).items()))


def unread(home: Home, name: str, which: ColumnElement[bool] = READABLE) -> int:
    return int(home.db.value(select(func.count()).where(messages.c.mailbox == name, which)))


def peers(home: Home, name: str | None) -> dict[str, Any]:
    name = own_name(home, name)
    return {"self": name, "peers": [peer for peer in known(home) if peer != name]}


def send(home: Home, sender: str | None, to: str, body: dict[str, Any], hops: int = 0) -> dict[str, Any]:
    _check(home, body, hops)
    with home.db.write():
        sender = open_mailbox(home, sender)
        if to not in (names := known(home)):
            others = suggest(to, names.keys() - {sender})
            raise NotFoundError(f"Unknown mailbox '{to}'. {others} `nightcrew bus drain --as NAME` opens one.")
        if unread(home, to) >= MAILBOX_LIMIT:
            raise ConflictError(f"The mailbox '{to}' is full, with {MAILBOX_LIMIT:,} messages. It must drain first.")
        put(home, to, sender, body, hops)
    return {"sent": True, "to": to}


def broadcast(home: Home, sender: str | None, body: dict[str, Any], hops: int = 0) -> dict[str, Any]:
    """To every other mailbox. One that is full does not hold up the rest, and is named in the result."""
    _check(home, body, hops)
    with home.db.write():
        sender = open_mailbox(home, sender)
        names = [name for name, bridged in known(home).items() if name != sender and not bridged]
        names += [NETWORK] if home.config.bus.mcp_server else []
        full = [name for name in names if unread(home, name) >= MAILBOX_LIMIT]
        for name in names:
            if name not in full:
                put(home, name, sender, body, hops)
    return {"broadcast": True} | ({"full": full} if full else {})


def next_hop(held: Sequence[tuple[str, int]], to: str | None) -> int:
    """One more than the most hops among the (sender, hops) in hand. A reply counts only its recipient's messages."""
    counts = [hops for sender, hops in held if sender == to] or [hops for _, hops in held]
    return max(counts, default=-1) + 1


def waiting(home: Home, name: str, which: ColumnElement[bool] = FREE, limit: int | None = None) -> list[Message]:
    query = select(messages).where(messages.c.mailbox == name, which).order_by(messages.c.seq).limit(limit)
    return [Message(**row) for row in home.db.rows(query)]


def remove(home: Home, message: Message) -> None:
    home.db.execute(messages.delete().where(messages.c.seq == message.seq))


def put(home: Home, mailbox: str, sender: str, body: Any, hops: int, message_id: str | None = None) -> None:
    """Store a message without refusing it. Only one from the network can be too long here, and it is cut."""
    body = home.env.mask(body)
    if len(text := as_text(body)) > MESSAGE_LIMIT:
        body = {"text": clip(text, MESSAGE_LIMIT // 2)}
    row = {"id": message_id or os.urandom(8).hex(), "mailbox": mailbox, "sender": sender, "hops": hops}
    home.db.execute(messages.insert(), home.env.mask(row) | {"body": body, "sent_at": time.time()})


def _check(home: Home, body: dict[str, Any], hops: int) -> None:
    if not any(as_text(value).strip() for value in body.values()):
        raise UsageError("The message is empty.")
    if len(as_text(home.env.mask(body))) > MESSAGE_LIMIT:
        raise UsageError(f"The message is longer than the limit of {MESSAGE_LIMIT:,} characters. Split it.")
    if hops > (limit := home.config.limits.bus_hops):
        raise UsageError(f"Not sent: this exchange has been passed on {limit} times (limits.bus_hops). End it here.")
