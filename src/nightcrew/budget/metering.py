"""The meter, as a run's loop uses it: charges share the journal's commits, and warnings become its notes."""

from dataclasses import dataclass, replace

from nightcrew.budget import meter
from nightcrew.budget.caps import MAX_COST, PER_CALL
from nightcrew.budget.ledger import Payer
from nightcrew.budget.meter import BudgetError, Quote, Ticket
from nightcrew.models.request import Client, ModelError, OnText, Reply, Request
from nightcrew.policy.personas import DEFAULT
from nightcrew.runs.entries import Charge, ModelFault, Note, Usage
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session
from nightcrew.units import format_cost

PROVIDER_PREAMBLE = 600  # tokens that a provider adds to a prompt, above all to explain tools


@dataclass(frozen=True)
class _Counted:
    """The last request to a model, and how many tokens its provider found in it."""

    request: Request
    size: int
    tokens: int

    def begins(self, later: Request) -> bool:
        known = self.request
        same_offer = known.system == later.system and known.tools == later.tools
        return same_offer and known.messages == later.messages[: len(known.messages)]


@dataclass(frozen=True)
class _Paid:
    epoch: int
    request: Request
    reply: Reply
    ticket: Ticket


# Paid replies by run, until their commit is through. If that fails, the run's next try finds its own here.
_unstored: dict[str, _Paid] = {}


async def ask(
    session: Session,
    model: str,
    client: Client,
    request: Request,
    size: int,
    on_text: OnText,
    *,
    first_try: bool = False,
) -> tuple[Reply, Ticket]:
    """One paid call. Its charge is written by the commit that holds the reply. See `Quote` for `first_try`."""
    if (kept := _unstored.pop(session.run.id, None)) and kept.epoch < session.run.epoch and kept.request == request:
        reply, ticket = kept.reply, kept.ticket
        if on_text:
            on_text(reply.text)
    else:
        ticket = await _reserve(session, model, client, request, size, first_try)
        try:
            reply = await client.ask(replace(request, max_output_tokens=ticket.output_limit), on_text)
        except BaseException as error:
            _unanswered(session, ticket, error)
            raise
    _unstored[session.run.id] = _Paid(session.run.epoch, request, reply, ticket)
    session.journal.stage(lambda: session.home.db.after_commit(_forget, session.run.id))
    if reply.usage.input_tokens:
        session.kept[_Counted, model] = _Counted(request, size, reply.usage.input_tokens)
    _stage(session, ticket, reply.usage)
    return reply, ticket


def has_unstored(root: str) -> bool:
    return any(paid.ticket.payer.root == root for paid in _unstored.values())


def _forget(*run_ids: str) -> None:
    for run_id in run_ids:
        _unstored.pop(run_id, None)


async def _reserve(
    session: Session, model: str, client: Client, request: Request, size: int, first_try: bool
) -> Ticket:
    """A token is at least a byte. That is some four times too many, so it is assumed only of what is new."""
    counted: _Counted | None = session.kept.get((_Counted, model))
    tokens = counted.tokens + size - counted.size if counted and counted.begins(request) else size
    payer = Payer(session.spec.persona or DEFAULT, session.run.id, session.run.root, session.spec.max_cost)
    quote = Quote(model, client.cost, tokens + PROVIDER_PREAMBLE, request.max_output_tokens, first_try)
    return await meter.reserve(session.home, payer, quote)


def _unanswered(session: Session, ticket: Ticket, error: BaseException) -> None:
    """A provider that refuses a call does not bill it. One whose reply we lost, or stopped waiting for, may."""
    if not isinstance(error, ModelError) or error.billed:
        _stage(session, ticket, Usage())
        if worst := ticket.quote.worst:
            text = f"A model call was left in flight. It is charged all that was reserved for it, {format_cost(worst)}."
            session.journal.add(Charge(text, Usage(cost=worst)))
    elif ticket.reservation:
        _stage(session, ticket, None)
    else:
        return
    session.journal.commit()


def _stage(session: Session, ticket: Ticket, usage: Usage | None) -> None:
    def settle() -> None:
        for warning in meter.settle(session.home, ticket, usage):
            session.journal.add(Note(f"Warning: {warning}"))

    session.journal.stage(settle)


def refusal(session: Session, error: BudgetError) -> Failed:
    """The entry's `fault` is "budget" if other runs will be refused too, and else names this run's own cap."""
    cap = error.cap
    fault = cap.key if cap and cap.key in (MAX_COST, PER_CALL) and cap.limit else "budget"
    session.journal.add(ModelFault("The budget allows no further model call.", fault))
    return Failed("budget", str(error))
