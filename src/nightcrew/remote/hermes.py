"""A job on Hermes, in whichever of three ways the release there can be driven. It lives only as long as its link."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from nightcrew.acp.child import Child, last_words
from nightcrew.acp.record import Record, facts
from nightcrew.backends.base import Output
from nightcrew.home import Home
from nightcrew.remote import ssh
from nightcrew.remote.faults import RemoteError
from nightcrew.remote.hosts import Target
from nightcrew.runs.journal import Event, Usage
from nightcrew.runs.session import Session
from nightcrew.runs.tools import as_text
from nightcrew.text import one_line

ANSWER_LIMIT = 2_000_000
WARNINGS = 20
QUIET = "If there is nothing to report, answer just [SILENT]."

# Hermes gives each command a process group of its own, so what a job started is found by a mark in its environment.
_MARKED = (
    'marked() { if [ -r /proc/self/environ ]; then grep -lsaF "NIGHTCREW_JOB=$job" /proc/[0-9]*/environ | cut -d/ -f3; '
    'else ps axeww -o pid= -o command= | awk -v job="$job" \'index($0, "NIGHTCREW_JOB=" job) { print $1 }\'; fi; }'
)
_END = (
    'end() { for signal in TERM 0 0 KILL KILL; do pids=$(marked); [ -n "$pids" ] || return 0; '
    'kill -$signal $pids 2>/dev/null; sleep 1; done; [ -z "$(marked)" ]; }'
)
# sshd signals nothing when a link dies. A write that fails shows it.
_WATCH = (
    "( ( trap '' PIPE; while kill -0 $$ 2>/dev/null; do "
    "printf '\\000' >&2 && [ $((left -= 1)) -gt 0 ] || { end; exit; }; sleep 1; done ) </dev/null >/dev/null & )"
)


def _with_functions(events: Sequence[Event], script: str) -> str:
    turn = sum(event.kind == "end" for event in events)
    return f"job={facts(events)['key']}.{turn}.; {_MARKED}; {_END}; {script}"


def _script(session: Session, target: Target, *arguments: str) -> str:
    profile = ["--profile", target.profile] if target.profile else []
    command = f"{ssh.path(target.host.hermes_binary)} {shlex.join([*profile, *arguments])}"
    watched = f'left={round(session.spec.timeout) + 30}; {_WATCH}; export NIGHTCREW_JOB="$job"; exec {command}'
    return ssh.in_workspace(target, _with_functions(session.journal.events, watched))


async def stop(home: Home, target: Target, events: Sequence[Event]) -> None:
    await ssh.call(home, target, _with_functions(events, "end"))


async def work(session: Session, target: Target) -> str:
    spec, record = session.spec, Record(session)
    for option in ("backend", "memory", "max_cost", "check", "tools"):
        if getattr(spec, option) is not None:
            flag = option.replace("_", "-")
            raise RemoteError(
                "invalid_task", f"{target.alias} has Hermes, which cannot keep to --{flag}. Leave it out."
            )
    if spec.quiet:
        session.attachments.append(QUIET)
    if record.in_flight:
        await stop(session.home, target, session.journal.events)
        session.journal.note(f"What was left on {target.alias} has been ended.", facts={"down_since": None})
    mode = _acp if facts(session.journal.events)["mode"] == "acp" else _chat
    return await mode(session, target, record)


async def _acp(session: Session, target: Target, record: Record) -> str:
    from nightcrew.acp.client import AcpAgent, ExitedError

    host, name, model = target.host, f"Hermes on {target.alias}", session.spec.model or target.host.model
    if host.toolsets or (host.provider and not model):
        unusable = "toolsets" if host.toolsets else "a provider without a model"
        mend = f"Upgrade it to 0.21, or take that out of remote.hosts.{target.alias}."
        raise RemoteError("invalid_config", f"{name} is too old to be given {unusable}. {mend}")
    # What it asks leave for is judged by a persona of this machine: the profile names one of Hermes's own.
    session.spec = session.spec.but(persona=None, workdir=facts(session.journal.events)["workspace"])
    agent = AcpAgent(
        name,
        ssh.argv(target, _script(session, target, "acp")),
        session.home.env.for_commands(),
        workdir=str(session.spec.workdir),
        model=":".join(filter(None, [host.provider, model])),
        always_counts_tokens=True,
    )
    try:
        return await agent(session)
    except ExitedError as error:
        code = "remote_agent_failed" if record.in_flight else "remote_start_failed"
        raise ssh.fault(target, error.code, error.stderr) or RemoteError(code, str(error.error), "agent") from None


def _chat_arguments(session: Session, target: Target) -> list[str]:
    host, known = target.host, facts(session.journal.events)
    folder = ["--in", known["workspace"]] if known["takes_folder"] else []
    form = ["--oneshot", "--query-file", "-", "--format", "stream-json"]
    form = form if known["mode"] == "stream-json" else ["-Q", "--query-file", "-"]
    options = {
        "--source": "tool",
        "--model": session.spec.model or host.model,
        "--provider": host.provider,
        "--toolsets": ",".join(host.toolsets),
        "--max-turns": str(session.spec.max_iterations),
        "--resume": known.get("session_id"),
    }
    return [*folder, "chat", *form, *(word for flag, value in options.items() if value for word in (flag, value))]


async def _chat(session: Session, target: Target, record: Record) -> str:
    name, known = f"Hermes on {target.alias}", facts(session.journal.events)
    if record.in_flight:
        raise record.broken_off(name)
    message, streams = record.message(from_start=not known.get("session_id")), known["mode"] == "stream-json"
    script = _script(session, target, *_chat_arguments(session, target))
    record.sending(f"{name} has the task.", uncounted=not streams)
    async with ssh.connect(session.home, target, script, message.encode()) as child:
        result = await (_read_events(session, target, record, child) if streams else _read_text(child))
        code = await child.exit_code()
    if streams and result and code == ssh.SSH_FAILED:  # the link broke only after the last event
        code = result.get("exit_code")
    if fault := ssh.fault(target, code, child.stderr):
        raise fault
    learned: dict[str, Any] = {"exit_status": code, "over": True}
    named = re.search(r"^session_id: (\S+)", child.stderr, re.MULTILINE)
    if session_id := result.get("session_id") or (named and named[1]):
        learned["session_id"] = session_id
    session.journal.add("note", text=f"{name} exited with status {code}.", facts=learned)
    tokens = result.get("tokens") or {}
    usage = Usage(*(tokens.get(kind) or 0 for kind in ("input", "output", "cache_read", "cache_write")))
    answer = record.close(usage, result.get("text"))
    if code or result.get("exit_code") or result.get("error"):
        why = (
            f" It said: {one_line(as_text(result['error']), 600)}" if result.get("error") else last_words(child.stderr)
        )
        raise RemoteError("remote_agent_failed", f"{name} failed, with exit status {code}.{why}", "agent")
    if not result:
        raise RemoteError("protocol_error", f"{name} exited with no result.{last_words(child.stderr)}", "agent")
    if not answer:
        raise RemoteError("remote_agent_failed", f"{name} gave an empty answer.", "agent")
    return answer


async def _read_text(child: Child) -> dict[str, Any]:
    printed = Output(ANSWER_LIMIT)
    while data := await child.stdout.read(65536):
        printed.feed(data)
    return {"text": str(printed)}


async def _read_events(session: Session, target: Target, record: Record, child: Child) -> dict[str, Any]:
    """Put the events in the journal, and return the `result` among them."""
    result: dict[str, Any] = {}
    warned = 0
    async for event in ssh.messages(target, child):
        match event:
            case str(line) if line and warned < WARNINGS:
                warned += 1
                session.journal.note(f"Warning: Hermes printed a line that is no event: {one_line(line, 300)}")
            case {"type": "system", "session_id": str(session_id)}:
                session.journal.note(f"Its session is {session_id}.", facts={"session_id": session_id})
            case {"type": "text", "text": str(delta)}:
                record.text(delta)
            case {"type": "tool_use", "name": str(name), **more}:
                call_id = more.get("tool_call_id") or f"{name} {len(session.journal.events)}"
                record.call(str(call_id), name, more.get("input") or {})
            case {"type": "tool_result", "name": str(name), **more}:
                oldest = next((each for each, call in record.open_calls.items() if call["name"] == name), None)
                call_id = more.get("tool_call_id") or oldest
                record.result(str(call_id), as_text(more.get("output", "")), error=bool(more.get("is_error")))
            case {"type": "result"} if isinstance(event, dict):
                result = event
    return result
