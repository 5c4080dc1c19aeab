"""Reserve a call's worst case before it is made, and settle it after. None of this needs a run."""

import asyncio
import os
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakValueDictionary

from sqlalchemy import RowMapping, bindparam, select

from nightcrew.budget import caps, ledger, notices
from nightcrew.budget.caps import MAX_COST, PER_CALL, Cap
from nightcrew.budget.ledger import Payer, reservations
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.runs import owners
from nightcrew.runs.entries import Usage
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.store.room import require_room
from nightcrew.units import format_cost

SHORTEST_REPLY = 256  # in tokens: a call with less room than this would be paid for, and cut off
# A first try asks for less than a model's limit, which few replies come near. Under a hard cap, it asks for a share of
# the room, so that other calls need not wait.
USUAL_REPLY, SMALLEST_SHARE = 16_384, 2048
SHARE_ALONE, SHARE_AMONG_OTHERS = 3, 32
POLL = 0.05
GRACE = 60.0

_OPEN = select(reservations)
_RESERVE = reservations.insert()
_RELEASE = reservations.delete().where(reservations.c.id == bindparam("id"))
# Of the calls in a process that wait for one cap, only the first in line asks the database.
_lines: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Cap], asyncio.Lock] = WeakValueDictionary()


class BudgetError(NightcrewError):
    """The call may not be made. `cap` is None if the caps could not be read."""

    def __init__(self, message: str, cap: Cap | None) -> None:
        super().__init__(message)
        self.cap = cap


@dataclass(frozen=True)
class Quote:
    """The most that a call can use."""

    model: str
    price: Callable[[Usage], int | None]  # a client's `cost`
    input_tokens: int
    output_tokens: int
    first_try: bool = False  # if the reply is cut off, the caller can ask again with more room

    @cached_property
    def worst(self) -> int | None:
        tokens = self.input_tokens
        plain = Usage(tokens, self.output_tokens)
        ways = (plain, replace(plain, cache_write_tokens=tokens), replace(plain, cache_read_tokens=tokens))
        return max((cost for cost in map(self.price, ways) if cost is not None), default=None)

    def within(self, room: int, shortest: int = SHORTEST_REPLY) -> "Quote":
        """With the longest reply that the room pays for, or else with the shortest that is worth asking for."""
        if (self.worst or 0) <= room:
            return self
        lengths = range(min(shortest, self.output_tokens), self.output_tokens + 1)
        fitting = bisect_right(lengths, room, key=lambda length: replace(self, output_tokens=length).worst or 0)
        return replace(self, output_tokens=lengths[max(fitting - 1, 0)])

    def usual(self) -> "Quote":
        return replace(self, output_tokens=min(self.output_tokens, USUAL_REPLY)) if self.first_try else self


@dataclass(frozen=True)
class Ticket:
    """A budget reservation for one model call. It must be settled, whatever happens."""

    payer: Payer
    quote: Quote
    output_limit: int
    caps: Sequence[Cap] = ()
    shortened_by: Cap | None = None
    reservation: str | None = None  # a free call has none

    def cut_off(self) -> BudgetError | None:
        """What to raise for a reply that reached its output limit, if a cap had lowered that."""
        if not (cap := self.shortened_by):
            return None
        cause = f"The reply was cut off at the {self.quote.output_tokens:,} tokens that {cap} left room for."
        return BudgetError(f"{cause} {cap.mend}", cap)


async def reserve(home: Home, payer: Payer, quote: Quote) -> Ticket:
    """Waits while only other calls' reservations are in the way. Raises BudgetError or StoreError."""
    if isinstance(answer := await _try(home, payer, quote), Ticket):
        return answer
    while True:
        async with _lines.setdefault((asyncio.get_running_loop(), answer), asyncio.Lock()):
            full = answer
            while (answer := await _try(home, payer, quote)) == full:
                await asyncio.sleep(POLL)
        if isinstance(answer, Ticket):
            return answer


async def _try(home: Home, payer: Payer, quote: Quote) -> Ticket | Cap:
    """A ticket, or the cap to wait for."""
    try:
        in_force = caps.in_force(home, payer)
    except UsageError as error:
        if quote.worst != 0:
            raise BudgetError(f"The caps cannot be read, so no paid call is made. {error}", None) from None
        in_force = []
    hard = [cap for cap in in_force if cap.hard]
    if quote.worst == 0:
        return Ticket(payer, quote, quote.output_tokens, in_force)
    if hard and quote.worst is None:
        raise BudgetError(
            f"The price of the model '{quote.model}' is unknown, so {hard[0]} cannot be enforced. "
            "Give the model a `price` under `models` in config.yaml; 0 declares it free.",
            hard[0],
        )
    if not home.db.shared:
        require_room(home.path)
    ticket = Ticket(
        payer, quote if hard else quote.usual(), quote.output_tokens, in_force, reservation=os.urandom(8).hex()
    )
    try:
        answer = await in_shared_commit(home.db, lambda: _grant(home, ticket, hard) if hard else _hold(home, ticket))
    except asyncio.CancelledError:  # perhaps just after the commit
        home.db.execute(_RELEASE, {"id": ticket.reservation})
        raise
    if isinstance(answer, BudgetError):
        raise answer
    return answer


def _grant(home: Home, ticket: Ticket, hard: list[Cap]) -> Ticket | Cap | BudgetError:
    """A refusal is returned, as raising it would undo its notice."""
    payer, quote, held = ticket.payer, ticket.quote, charge_abandoned(home)
    room = {cap: cap.limit - spent for cap, spent in caps.spent(home, hard).items()}
    tightest = min(hard, key=room.__getitem__)
    others = {cap: sum(row["cost"] for row in held if cap.covers(row["persona"], row["root"])) for cap in hard}
    granted = most = quote.within(room[tightest])
    shared = [(room[cap] - others[cap], others[cap]) for cap in hard if cap.key != PER_CALL]
    if quote.first_try and shared:
        share = min(free // (SHARE_AMONG_OTHERS if busy else SHARE_ALONE) for free, busy in shared)
        granted = most.usual().within(share, SMALLEST_SHARE)
    elif contended := [free for free, busy in shared if busy]:  # on a busy home, all the room is never free at once
        granted = most.within(min(contended) // 2, USUAL_REPLY)
    need = granted.worst or 0
    if need <= room[tightest]:
        for cap in hard:
            if need + others[cap] > room[cap]:
                return cap
        shortened_by = tightest if granted == most != quote else None
        return _hold(
            home, replace(ticket, quote=granted, output_limit=granted.output_tokens, shortened_by=shortened_by)
        )
    cap = next(cap for cap in hard if need > room[cap])
    left = "" if cap.key == PER_CALL else f", which has {format_cost(max(room[cap], 0))} left"
    cause = f"could cost {format_cost(need)}: too much for {cap}{left}. {cap.mend}"
    if cap.key != MAX_COST:  # a cap can refuse long before the warning at 80% is due
        notices.once(home, payer, cap, "refused", f"Model calls are being refused. One {cause}")
    return BudgetError(f"The next model call {cause}", cap)


def _hold(home: Home, ticket: Ticket) -> Ticket:
    payer, quote = ticket.payer, ticket.quote
    expires_at = time.time() + catalog.settings(home, quote.model).request_timeout + GRACE
    row = {"id": ticket.reservation, "persona": payer.persona, "run_id": payer.run_id, "root": payer.root}
    held = {"model": quote.model, "cost": quote.worst or 0, "owner": owners.me(home), "expires_at": expires_at}
    home.db.execute(_RESERVE, row | held)
    return ticket


def charge_abandoned(home: Home) -> list[RowMapping]:
    """Charge as estimates the reservations that nobody will settle, and return the others."""
    with home.db.write():
        rows, held = home.db.rows(_OPEN), []
        alive = {owner for owner in {row["owner"] for row in rows} if owners.is_alive(home, owner)}
        for row in rows:
            if row["owner"] in alive and row["expires_at"] > time.time():
                held.append(row)
            else:
                home.db.execute(_RELEASE, {"id": row["id"]})
                payer = Payer(row["persona"], row["run_id"], row["root"])
                ledger.append(home, payer, row["model"], Usage(cost=row["cost"] or None), estimated=True)
    return held


def settle(home: Home, ticket: Ticket, usage: Usage | None) -> list[str]:
    """Charge a call, and return the warnings that are new. This may join the caller's transaction.

    `usage` is None if the provider refused the call, and `Usage()` if nobody knows what it used.
    """
    payer, quote = ticket.payer, ticket.quote
    with home.db.write():
        if ticket.reservation and not home.db.execute(_RELEASE, {"id": ticket.reservation}):
            # It was given up for lost, as when a laptop sleeps during the call.
            ledger.append(home, payer, quote.model, Usage(cost=-(quote.worst or 0)), estimated=True)
        if usage is None:
            return []
        cost = quote.worst if usage.cost is None else usage.cost
        ledger.append(home, payer, quote.model, replace(usage, cost=cost), estimated=cost != usage.cost)
        return notices.give(home, payer, ticket.caps, quote.model, cost)
