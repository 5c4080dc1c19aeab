"""The user's own commands: gates and scripts. They run on the run's backend, and cost no model call."""

import hashlib

from nightcrew.backends import shell
from nightcrew.backends.base import Completed, backend_of
from nightcrew.jobs import script_files
from nightcrew.policy.acts import SHELL
from nightcrew.runs import blobs
from nightcrew.runs.entries import GatePassed, Intent, Note, ScriptOutput, every, last
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.session import Call, Session
from nightcrew.text import clip
from nightcrew.units import format_duration

GATE_BYTES = 10_000_000
GATE_TEXT, SCRIPT_BYTES, ERROR_TEXT = 50_000, 1_000_000, 2000
CANNOT_START = (126, 127)  # as the shell says it
CUT_SHORT = "The worker stopped while the script was running, so its outcome is unknown. It was not repeated."


async def pass_gates(session: Session, slot: JobSlot, seen: str | None) -> list[str]:
    """The output of each gate. Raises the Outcome of one that says no, or cannot say."""
    passed = {entry.gate: entry for entry in every(GatePassed, session.journal.entries)}
    for gate, command in (("when", slot.when), ("when_changed", slot.when_changed)):
        if command and gate not in passed:
            passed[gate] = await _pass(session, gate, command, slot.input or "", seen)
    return [blobs.as_text(session.home, entry.output) for entry in passed.values()]


async def _pass(session: Session, gate: str, command: str, stdin: str, seen: str | None) -> GatePassed:
    backend, limit = backend_of(session), shell.COMMAND_TIMEOUT
    if session.resumed:
        await backend.kill(gate)
    limit = min(limit, session.spec.timeout * 0.9)  # so that it is the gate that is blamed
    done = await shell.run(backend, command, tag=gate, timeout=limit, stdin=stdin, limit=GATE_BYTES)
    if done.exit_code in (None, *CANNOT_START) or (gate == "when_changed" and done.exit_code):
        raise Failed("gate", f"The gate `{command}` {account(done, limit)}")
    if done.exit_code:
        raise Outcome("skipped", "gate", f"The gate `{command}` said no, with exit code {done.exit_code}.")
    output = str(done.stdout).rstrip()
    result = GatePassed(f"The gate `{command}` let the run through.", gate, output)
    if gate == "when_changed":
        printed = done.stdout.hash.digest() if done.stdout.cut else bytes(done.stdout)
        result.seen = hashlib.sha256(command.encode() + b"\0" + printed).hexdigest()
        if result.seen == seen:
            raise Outcome("skipped", "gate", f"The output of `{command}` has not changed.")
    if len(output) > GATE_TEXT:
        result.output = session.journal.attach(session.home.env.mask(output).encode(), "text/plain", gate)
    session.journal.add(result)
    await session.journal.commit_with_others()
    return result


async def run_script(session: Session) -> str:
    """The Agent of a script job. Its input is on stdin, and its stdout is the result."""
    journal, backend, spec = session.journal, backend_of(session), session.spec
    turn = journal.turn()
    if done_before := last(ScriptOutput, turn):
        await script_files.collect(session, done_before.stdout)
        return done_before.stdout
    if last(Intent, turn):
        await backend.kill("script")
        raise Failed("script", CUT_SHORT)
    session.checkpoint()
    await script_files.hand_over(session)
    stdin = spec.origin.input or "" if isinstance(spec.origin, JobSlot) else ""
    limit = spec.timeout + 1  # the run's own limit comes first
    async with session.around(Call(session, "script", SHELL, {"command": spec.script})):
        journal.add(Intent("script"))
        journal.add(Note(f"$ {spec.script}"))
        await journal.commit_with_others()
        done = await shell.run(
            backend,
            str(spec.script),
            tag="script",
            timeout=limit,
            stdin=stdin,
            limit=SCRIPT_BYTES,
            setup=script_files.SETUP,
        )
    output = str(done.stdout).rstrip()
    if done.exit_code != 0:
        raise Failed("script", f"The script {account(done, limit)}", output)
    said = clip(str(done.stderr).rstrip(), ERROR_TEXT)
    journal.add(ScriptOutput("The script exited 0." + (said and f" On stderr: {said}"), output))
    await journal.commit_with_others()
    await script_files.collect(session, output)
    return output


def account(done: Completed, limit: float) -> str:
    """How a command failed, for a person: stderr first, as an alert or a table shows only the start."""
    end = f"timed out after {format_duration(limit)}" if done.exit_code is None else f"exited {done.exit_code}"
    said = clip(f"{str(done.stderr).rstrip()}\n{done.stdout}".strip(), ERROR_TEXT)
    return f"{end}: {said}" if said else f"{end}, and printed nothing."
