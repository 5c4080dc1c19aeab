"""Asking the person at the terminal, in place."""

import asyncio
import getpass
import os
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from nightcrew.cli.common import tell, warn
from nightcrew.delivery.outbox import outbox
from nightcrew.delivery.sender import Sender
from nightcrew.errors import ConflictError
from nightcrew.home import Home
from nightcrew.policy import approvals, grants, notices
from nightcrew.policy.approvals import Approval
from nightcrew.runs import follow, handover, records
from nightcrew.runs.owners import enclosing_run
from nightcrew.runs.scopes import Foreground

POLL = 0.5


def this_user() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return f"cli:{os.getuid()}"


def at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty() and not enclosing_run()


async def attend(home: Home, run_id: str, watch: Callable[[], None], *, ask: bool) -> None:
    """Stay with a run until it ends or is left waiting. At a terminal, what it waits for is asked there."""
    ask = ask and at_a_terminal()
    while True:
        await handover.host(Foreground(home, run_id, attended=ask), watch)
        if records.get(home, run_id).status == "running":  # another runner was first
            async for _ in follow.until_it_stops(home, run_id):
                watch()
        run = records.get(home, run_id)
        if not run.waits_for_person or not (run.is_due or (ask and await ask_pending(home, run_id))):
            return


async def ask_pending(home: Home, run_id: str) -> bool:
    """Ask what a parked run and its subagents wait for. If true, something was settled: the caller drives it on."""
    waiting, settled = approvals.pending(home, run_id) if at_a_terminal() else [], 0
    try:
        while settled < len(waiting) and await _ask(home, waiting[settled]):
            settled += 1
    finally:
        for approval in approvals.pending(home, run_id):
            notices.tell(home, approval)
        if settled < len(waiting):  # also after Ctrl-C, or when the terminal has gone
            await Sender(home, outbox.c.run_id == run_id).flush()
    return settled > 0


async def _ask(home: Home, approval: Approval) -> bool:
    if not _waits(home, approval):
        return True
    if grants.covers(home, approval.persona or "", approval.job_id, approval.tool, approval.subject, approval.workdir):
        with suppress(ConflictError):  # "always" was said to the same call a moment ago
            approvals.approve(home, approval.id, by=this_user(), wake=False)
        return True
    if approval.is_question:
        numbered = [f"  {number}. {option}" for number, option in enumerate(approval.options, 1)]
        tell("\n".join([f"\n{approval.args.get('question', '')}", *numbered]), "yellow")
        prompt = "Your answer (Ctrl-D to answer later): "
    else:
        whose = "" if approval.run_id == approval.root else f"Subagent {approval.run_id[:8]}: "
        tell(f"\n{whose}{approval.tool} needs your approval. {approval.why}", "yellow")
        tell(notices.call_in_full(approval), "yellow")
        tell(f"always: {approval.scope()}" + f"\npattern: {approval.scope(True)}" * bool(approval.patterns))
        prompt = f"Run it? [y]es, [a]lways, {'[p]attern, ' * bool(approval.patterns)}[n]o [reason], [l]ater: "
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead was not typed about this
    while (typed := await _read_line(home, approval, prompt)) is not None:
        try:
            if (settled := _settle(home, approval, typed)) is not None:
                return settled
        except ConflictError as error:
            warn(str(error))
            return True
    print(file=sys.stderr)
    return not _waits(home, approval)


def _settle(home: Home, approval: Approval, typed: str) -> bool | None:
    """False for later, and None for a line that is no answer."""
    if approval.is_question and typed:
        approvals.answer(home, approval.id, chosen(approval, typed), by=this_user(), wake=False)
        return True
    word, _, reason = typed.partition(" ")
    match word.lower().rstrip(",.:"):
        case "y" | "yes" | "a" | "always" as choice if not reason:
            approvals.approve(home, approval.id, by=this_user(), always=choice[0] == "a", wake=False)
        case "p" | "pattern" if approval.patterns and not reason:
            approvals.approve(home, approval.id, by=this_user(), pattern=True, wake=False)
        case "n" | "no":
            approvals.deny(home, approval.id, reason, by=this_user(), wake=False)
        case other:
            return False if other in ("l", "later") else None
    return True


def chosen(approval: Approval, typed: str) -> str:
    """An option's number stands for the option, unless it is an option itself."""
    by_number = {str(number): option for number, option in enumerate(approval.options, 1)}
    return typed if typed in approval.options else by_number.get(typed, typed)


def _waits(home: Home, approval: Approval) -> bool:
    return approval.expires_at > time.time() and approvals.find(home, approval.id).state == "pending"


async def _read_line(home: Home, approval: Approval, prompt: str) -> str | None:
    """None at the end of input, and when the entry is settled elsewhere or expires."""
    print(prompt, end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        while _waits(home, approval):
            try:
                await asyncio.wait_for(typed.wait(), POLL)
            except TimeoutError:
                continue
            line = os.read(sys.stdin.fileno(), 65536)
            return line.decode(errors="replace").strip() if line else None
        return None
    except asyncio.CancelledError:
        with suppress(OSError):
            print(file=sys.stderr)
        raise
    finally:
        loop.remove_reader(sys.stdin)
