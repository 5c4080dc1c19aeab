import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from nightcrew.bus import mailboxes, reading
from nightcrew.bus.tools import CAUTION, bus_broadcast, bus_drain, bus_peers, bus_send, drained, mailbox_of, take
from nightcrew.errors import unknown
from nightcrew.home import Home
from nightcrew.policy import personas
from nightcrew.runs.entries import ModelReply, UserMessage
from nightcrew.runs.faults import shared_fault
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import as_text
from nightcrew.wakeup import LONGEST_WAIT


class Bus(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        is_set_up = home.config.bus.name or home.config.bus.mcp_server or spec.mailbox
        return (bus_send, bus_broadcast, bus_peers, bus_drain) if is_set_up else ()

    async def prepare(self, session: Session) -> None:
        if earlier := [message["id"] for message in drained(session.journal.entries)[-mailboxes.MAILBOX_LIMIT :]]:
            name = mailboxes.own_name(session.home, mailbox_of(session))
            reading.hold_again(session.home, name, session.run.id, earlier)
        watches = session.spec.mailbox
        if not session.begun and (watches or _is_chat(session)):
            # Attachments last only as long as this process, so they are built from the journal.
            if messages := drained(session.journal.entries) or _take(session):
                session.attachments.append(_framed(messages))
            elif watches:
                raise Outcome("skipped", "gate", "The mailbox is empty.")
        elif _is_chat(session) and _turn_is_new(session):
            with session.journal.transaction():
                if messages := _take(session):
                    session.journal.add(UserMessage("[Messages arrived on the bus.]", [_framed(messages)]))

    def turn_ended(self, home: Home, run: Run) -> None:
        if run.status == "succeeded":
            reading.acknowledge(home, run.id)
        else:  # a spent budget or a bad key is no fault of the messages
            reading.release(home, run.id, failed=not shared_fault(home, run))

    async def serve(self, home: Home) -> None:
        while True:
            if home.config.bus.mcp_server:
                from nightcrew.bus.bridge import Bridge

                await Bridge(home).serve()
            await asyncio.sleep(LONGEST_WAIT)

    def examine(self, home: Home) -> Iterator[Finding]:
        if (adapter := home.config.bus.mcp_server) and adapter not in home.config.mcp_servers:
            yield Finding("bus", "failed", f"bus.mcp_server: {unknown('MCP server', adapter, home.config.mcp_servers)}")
        for name in mailboxes.known(home):
            full = (count := mailboxes.unread(home, name)) >= mailboxes.MAILBOX_LIMIT
            if full or name == home.config.bus.name:
                yield Finding("bus", "warning" if full else "ok", f"The mailbox '{name}' has {count:,} unread.")
            if aside := mailboxes.unread(home, name, mailboxes.SET_ASIDE):
                advice = f"Read them with `nightcrew bus drain --as {name}`."
                yield Finding("bus", "warning", f"The mailbox '{name}' has {aside:,} that kept failing. {advice}")


def _is_chat(session: Session) -> bool:
    """A person's conversation that may read the bus. A single prompt leaves the mailbox alone."""
    spec = session.spec
    converses = spec.by_person and (spec.chat or session.begun)
    return converses and bus_drain.name in session.tools and personas.of(session.home, spec).has_tool(bus_drain.name)


def _turn_is_new(session: Session) -> bool:
    """Whether a later message of the person's has just come, and nothing has been done about it."""
    turn = session.journal.turn()
    kinds = [type(entry) for entry in turn if isinstance(entry, UserMessage | ModelReply)]
    return kinds == [UserMessage] and len(turn) < len(session.journal.entries)


def _take(session: Session) -> list[dict[str, Any]]:
    with session.journal.transaction():
        return [message.described() for message in take(session)]


def _framed(messages: list[dict[str, Any]]) -> str:
    """One line of JSON each, so that no text can pass for the frame or for another message."""
    lines = (as_text({key: message[key] for key in ("id", "from", "source", "body")}) for message in messages)
    return "\n".join([f"[Bus messages. {CAUTION}]", *lines])
