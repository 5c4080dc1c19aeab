"""Getting one good reply: retries, fallbacks, and waiting out an outage."""

import asyncio
import json
import random
import re
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

from nightcrew.agent import sight
from nightcrew.agent.reply_flaws import ANSWER, SECOND_TRIES, Flaw, SecondTries, flaw_in
from nightcrew.agent.transcript import BYTES_PER_TOKEN, Transcript, size_of
from nightcrew.agent.window import TOOL_LIMIT, NoRoomError, fit
from nightcrew.budget import metering
from nightcrew.budget.meter import BudgetError
from nightcrew.errors import UsageError
from nightcrew.models import catalog, markup
from nightcrew.models.request import Client, ModelError, Reply, Request, ToolSchema
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import Charge, ModelFault, ModelReply, Offer, RequestedCall, TurnEnd, every, last
from nightcrew.runs.feature import toolbox
from nightcrew.runs.outcome import Failed, Outcome, Parked
from nightcrew.runs.session import Session
from nightcrew.runs.spec import ALWAYS_OFFERED
from nightcrew.text import one_line
from nightcrew.units import format_duration, format_time

ATTEMPTS = {"unreachable": 3, "flaky": 3, "rate_limit": 6, "too_long": 8}  # any other fault gets one
TIMEOUTS = 3  # in a row. Few, since each is paid for; more than one, since a laptop's sleep causes one
LONGEST_PAUSE = 60.0  # a longer wait is spent on a fallback, or parked
LONGEST_PARK = 300.0
LONGEST_OUTAGE = 3600.0
LONGEST_RESET = 2 * 86400.0
_STATED_WINDOW = re.compile(r"(?i)(?:context (?:length|size|window)(?: is| of)?(?: only)?|\(TPM\): Limit) \(?(\d{4,})")


async def ask(session: Session, transcript: Transcript) -> None:
    """Add a whole reply to the journal, or raise the Outcome that stops the run."""
    faults: dict[str, ModelError] = {}
    begun = ""
    for name in catalog.chain(session.home, session.spec.model):
        if faults:
            session.journal.note(f"Falling back to {name}.")
        tries = SecondTries()
        try:
            return await _ask_model(session, transcript, name, tries)
        except UsageError as error:
            faults[name] = ModelError("setup", str(error))
        except ModelError as error:
            faults[name] = error
        except BudgetError as error:
            if not faults:
                raise Failed("budget", str(metering.refusal(session, error).error), tries.begun or None) from None
            faults[name] = ModelError("refused", str(error))  # the first model may yet be waited for
        begun = tries.begun or begun
    raise _give_up(session, faults, begun)


async def _ask_model(session: Session, transcript: Transcript, name: str, tries: SecondTries) -> None:
    client = catalog.client(session.home, name)
    windows: dict[str, int] = session.keep("windows", dict)  # what providers have shown their windows to be
    tools = _tools(session)
    max_output_tokens = catalog.output_limit(catalog.settings(session.home, name))
    attempt, complaint = 0, None
    while True:
        try:
            await catalog.connect(session.home, name)
            window = windows.get(name, client.context_window)
            added = sum(size_of(message.text) for message in tries.messages)
            left = window - int(added / BYTES_PER_TOKEN)
            request, size = await fit(session, transcript, name, tools, left, max_output_tokens)
            _record_offer(session, name, tools := list(request.tools))
            request, size = replace(request, messages=[*request.messages, *tries.messages]), size + added
            send = partial(_request, session, name, client, size=size, tries=tries)
            if await sight.show(session, name, request, send):
                return
        except NoRoomError as error:
            raise _no_room(client, error.tokens, complaint) from None
        except ModelError as error:
            attempt += 1
            pause = error.retry_after or 0.5 * 2 ** (attempt - 1) * random.uniform(0.8, 1.2)
            if attempt >= ATTEMPTS.get(error.fault, 1) or (pause > LONGEST_PAUSE and error.fault != "too_long"):
                session.journal.write(ModelFault(f"{name}: {error}", error.fault))
                raise
            if error.fault == "too_long":
                complaint = error
                windows[name] = _smaller_window(error, window, size, request.max_output_tokens)
                session.journal.write(ModelFault(f"{name}: The prompt is too long. Trimming harder.", error.fault))
            else:
                session.journal.write(ModelFault(f"{name}: {error} Trying again in {pause:.1f}s.", error.fault))
                await asyncio.sleep(pause)
        session.checkpoint()


def _tools(session: Session) -> list[ToolSchema]:
    tools = list(session.tools.values())
    if len(tools) > TOOL_LIMIT:
        own = [*toolbox(session.home, session.spec), *ALWAYS_OFFERED]
        tools.sort(key=lambda tool: tool.name not in own)
        if Offer not in session.kept:
            names = one_line(", ".join(tool.name for tool in tools[TOOL_LIMIT:]), 500)
            session.journal.note(f"Models take {TOOL_LIMIT} tools, so these were left out: {names}. Narrow --tools.")
    return [ToolSchema(tool.name, tool.description, tool.parameters) for tool in tools[:TOOL_LIMIT]]


def _smaller_window(error: ModelError, window: int, size: int, output: int) -> int:
    """Many servers count the output limit against the window, so that is suspected first."""
    if (stated := _STATED_WINDOW.search(str(error))) and int(stated[1]) < window:
        return int(stated[1])
    prompt = int(size / BYTES_PER_TOKEN)
    if output > max(prompt, 1024):
        return min(window - 1, 2 * output)  # of which a reply gets a quarter
    return int(prompt * 0.7) + min(output, size // 16)


def _record_offer(session: Session, name: str, tools: list[ToolSchema]) -> None:
    """Whenever the model, its settings or the tools differ from the last request's."""
    model, journal = catalog.settings(session.home, name), session.journal
    if session.kept.get(Offer) == (name, model, tools):
        return
    session.kept[Offer] = name, model, tools
    schemas = json.dumps([vars(tool) for tool in tools]).encode(), "application/json", "tools"
    settings = {key: value for key, value in model.settings.items() if key != "extra_headers"}  # which may hold a key
    offer, before = Offer(name, Blob.of(*schemas), catalog.output_limit(model), settings), last(Offer, journal.entries)
    if not before or replace(before, seq=0, at=0) != offer:
        journal.attach(*schemas)
        journal.add(offer)


async def _request(
    session: Session, name: str, client: Client, request: Request, size: int, tries: SecondTries
) -> bool:
    """One paid call, and its record. False if the model is to be asked again."""
    journal = session.journal
    reply, ticket = await metering.ask(
        session, name, client, request, size, journal.draft.append, first_try=not tries.was_cut
    )
    reply = markup.cleaned(reply, [tool.name for tool in request.tools])
    flaw = _cut_prompt(session, name, reply, size) or flaw_in(reply, ticket.output_limit)
    if flaw and not (tries.begun and flaw.remedy == ANSWER):  # the cut may have come at the very end
        journal.write(Charge(f"A reply was paid for, but not used as it was. {flaw}", reply.usage, name, reply.text))
        if flaw.remedy:
            rationed = reply.finish == "length" and ticket.output_limit < request.max_output_tokens
            tries.after(reply, flaw, rationed=rationed)
        if reply.finish == "length" and (refusal := ticket.cut_off()):
            raise refusal
        if flaw.remedy and tries.count <= SECOND_TRIES:
            return False
        raise Flaw(f"{flaw} Raise max_output_tokens.") if reply.finish == "length" else flaw
    reply = tries.whole(reply)
    step = len(journal.entries) + 1
    calls = [RequestedCall(f"{step}.{index}", call.id, call.name, call.args) for index, call in enumerate(reply.calls)]
    journal.add(ModelReply(reply.text, calls, name, reply.usage, reply.native))
    if session.scope.draining or (not calls and session.slow_to_end):
        await journal.commit_with_others()  # otherwise it shares the commit of the calls' intents, or of the run's end
    return True


def _cut_prompt(session: Session, name: str, reply: Reply, size: int) -> Flaw | None:
    """Ollama behind a proxy cuts a long prompt to its window and says nothing. The exact count gives it away."""
    read = reply.usage.input_tokens
    is_suspect = read in (2048, 4096, 8192) and size > read * BYTES_PER_TOKEN * 2
    if is_suspect and catalog.settings(session.home, name).provider in ("openai-compatible", "ollama"):
        return Flaw(f"The server read only {read:,} tokens of the prompt.", fault="too_long")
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


def _give_up(session: Session, faults: dict[str, ModelError], begun: str) -> Outcome:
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
        said = f"{said.removesuffix('.')}. Trying again at {format_time(again, session.home.zone)}."
        return Parked(said, again, "model_error")
    if resets := [error.retry_after for error in passing if error.retry_after]:
        said += f" The limit resets in {format_duration(round(min(resets)))}."
    return Failed("model_error", said, begun or None)


def _failed_tries(session: Session) -> list[ModelFault]:
    """Those since the last reply, the latest first."""
    newest_first = reversed(session.journal.entries)
    return every(ModelFault, takewhile(lambda entry: not isinstance(entry, ModelReply | TurnEnd), newest_first))
