"""Getting one good reply: retries, fallbacks, and waiting out an outage."""

import asyncio
import json
import random
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

from nightcrew.agent import sight
from nightcrew.agent.transcript import Transcript
from nightcrew.agent.window import BYTES_PER_TOKEN, NoRoomError, fit
from nightcrew.budget import metering
from nightcrew.budget.meter import BudgetError
from nightcrew.errors import UsageError
from nightcrew.models import catalog
from nightcrew.models.request import Client, Fault, ModelError, Reply, Request, ToolSchema
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import Charge, ModelFault, ModelReply, Offer, RequestedCall, TurnEnd, every, last
from nightcrew.runs.outcome import Failed, Outcome, Parked
from nightcrew.runs.session import Session
from nightcrew.units import format_duration, format_time

ATTEMPTS = {"unreachable": 3, "flaky": 3, "rate_limit": 6, "too_long": 8}  # any other fault gets one
TIMEOUTS = 3  # each is paid for, so they are not borne for an hour; but a laptop's sleep costs one
LONGEST_PAUSE = 60.0  # a longer wait is spent on a fallback, or parked
LONGEST_PARK = 300.0
LONGEST_OUTAGE = 3600.0
LONGEST_RESET = 2 * 86400.0


async def ask(session: Session, transcript: Transcript) -> None:
    """Add a whole reply to the journal, or raise the Outcome that stops the run."""
    faults: dict[str, ModelError] = {}
    for name in catalog.chain(session.home, session.spec.model):
        if faults:
            session.journal.note(f"Falling back to {name}.")
        try:
            return await _ask_model(session, transcript, name)
        except UsageError as error:
            faults[name] = ModelError("setup", str(error))
        except ModelError as error:
            faults[name] = error
        except BudgetError as error:
            if not faults:
                raise metering.refusal(session, error) from None
            faults[name] = ModelError("refused", str(error))  # the first model may yet be waited for
    raise _give_up(session, faults)


async def _ask_model(session: Session, transcript: Transcript, name: str) -> None:
    client = catalog.client(session.home, name)
    windows: dict[str, int] = session.keep("windows", dict)  # what providers have shown their windows to be
    tools = [ToolSchema(tool.name, tool.description, tool.parameters) for tool in session.tools.values()]
    max_output_tokens = catalog.settings(session.home, name).max_output_tokens
    _record_offer(session, name, tools)
    attempt, complaint = 0, None
    while True:
        attempt += 1
        try:
            request, size = fit(
                session.journal, transcript, tools, windows.get(name, client.context_window), max_output_tokens
            )
            return await sight.show(session, name, request, partial(_request, session, name, client, size=size))
        except NoRoomError as error:
            raise _no_room(client, error.tokens, complaint) from None
        except ModelError as error:
            pause = error.retry_after or 0.5 * 2 ** (attempt - 1) * random.uniform(0.8, 1.2)
            if attempt >= ATTEMPTS.get(error.fault, 1) or pause > LONGEST_PAUSE:
                session.journal.write(ModelFault(f"{name}: {error}", error.fault))
                raise
            if error.fault == "too_long":
                complaint = error
                windows[name] = int(size / BYTES_PER_TOKEN * 0.7) + min(request.max_output_tokens, size // 16)
                session.journal.write(ModelFault(f"{name}: The prompt is too long. Trimming harder.", error.fault))
            else:
                session.journal.write(ModelFault(f"{name}: {error} Trying again in {pause:.1f}s.", error.fault))
                await asyncio.sleep(pause)
                session.checkpoint()


def _record_offer(session: Session, name: str, tools: list[ToolSchema]) -> None:
    """Whenever the model, its settings or the tools differ from the last request's."""
    model, journal = catalog.settings(session.home, name), session.journal
    if session.kept.get(Offer) == (name, model, tools):
        return
    session.kept[Offer] = name, model, tools
    schemas = json.dumps([vars(tool) for tool in tools]).encode(), "application/json", "tools"
    settings = {key: value for key, value in model.settings.items() if key != "extra_headers"}  # which may hold a key
    offer, before = Offer(name, Blob.of(*schemas), model.max_output_tokens, settings), last(Offer, journal.entries)
    if not before or replace(before, seq=0, at=0) != offer:
        journal.attach(*schemas)
        journal.add(offer)


async def _request(session: Session, name: str, client: Client, request: Request, size: int) -> None:
    """One paid call, and its record."""
    journal = session.journal
    reply, ticket = await metering.ask(session, name, client, request, size, journal.draft.append)
    if flaw := _flaw(reply, request, size):
        journal.write(Charge("A reply was paid for, but could not be used.", reply.usage, name, reply.text))
        if reply.finish == "length" and (refusal := ticket.cut_off()):
            raise refusal
        raise flaw
    step = len(journal.entries) + 1
    calls = [RequestedCall(f"{step}.{index}", call.id, call.name, call.args) for index, call in enumerate(reply.calls)]
    journal.add(ModelReply(reply.text, calls, name, reply.usage, reply.native))
    if session.scope.draining or (not calls and session.slow_to_end):
        await journal.commit_with_others()  # otherwise it shares the commit of the calls' intents, or of the run's end


def _flaw(reply: Reply, request: Request, size: int) -> ModelError | None:
    read = reply.usage.input_tokens
    # Ollama cuts a long prompt to its window and says nothing. The count that it reports gives it away.
    if any(0.98 * window <= read <= window for window in (2048, 4096, 8192)) and size > read * BYTES_PER_TOKEN * 2:
        return ModelError("too_long", f"The server read only {read:,} tokens of the prompt.")
    if reply.finish == "length":
        limit = request.max_output_tokens
        return ModelError(
            "refused", f"The reply was cut off at the output limit of {limit:,} tokens. Raise max_output_tokens."
        )
    if reply.finish in ("content_filter", "error"):
        fault: Fault = "flaky" if reply.finish == "error" else "refused"
        return ModelError(fault, f"The provider stopped the reply ({reply.finish}).")
    if not reply.calls and not reply.text.strip():
        return ModelError("flaky", "The reply was empty.")
    return None


def _no_room(client: Client, tokens: int, complaint: ModelError | None) -> ModelError:
    window = f"{client.context_window:,} tokens"
    cause = (
        f"The server's real context window is smaller than the {window} assumed, and the run cannot be trimmed to fit. "
        f"Raise it there (num_ctx, --ctx-size), and set context_window to match. It said: {complaint}"
        if complaint
        else f"The prompt needs about {tokens:,} tokens and room for a reply, but the context window is {window}. "
        "Shorten the prompt or its files, narrow --tools, or use a larger model."
    )
    return ModelError("refused", cause)


def _give_up(session: Session, faults: dict[str, ModelError]) -> Outcome:
    """A run that nobody watches waits out an outage or a rate limit on disk. Any other fails."""
    said = " ".join(f"{name}: {error}" for name, error in faults.items())
    tries = _failed_tries(session)
    worth_a_wait = ["unreachable", "rate_limit"]
    if sum(each.fault == "timeout" for each in tries) < TIMEOUTS:
        worth_a_wait.append("timeout")
    passing = [error for error in faults.values() if error.fault in worth_a_wait]
    # A long wait for a reset, or a laptop's sleep, counts as one pause between tries.
    down_for = sum(min(later.at - earlier.at, LONGEST_PARK) for later, earlier in pairwise(tries))
    waits = [error.retry_after or min(max(down_for / 4, 5), LONGEST_PARK) for error in passing]
    if session.run.background and waits and down_for < LONGEST_OUTAGE and min(waits) < LONGEST_RESET:
        again = time.time() + min(waits)
        return Parked(f"{said} Trying again at {format_time(again, session.home.zone)}.", again, "model_error")
    if resets := [error.retry_after for error in passing if error.retry_after]:
        said += f" The limit resets in {format_duration(round(min(resets)))}."
    return Failed("model_error", said)


def _failed_tries(session: Session) -> list[ModelFault]:
    """Those since the last reply, the latest first."""
    newest_first = reversed(session.journal.entries)
    return every(ModelFault, takewhile(lambda entry: not isinstance(entry, ModelReply | TurnEnd), newest_first))
