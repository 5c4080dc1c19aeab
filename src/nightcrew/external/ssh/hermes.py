"""A job on Hermes, in whichever of three ways the release there can be driven. It lives only as long as its link."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from nightcrew.backends.base import Output
from nightcrew.external.acp.child import Child, last_words
from nightcrew.external.acp.record import Record, session_id
from nightcrew.external.ssh import link
from nightcrew.external.ssh.errors import RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.external.ssh.probe import probed
from nightcrew.home import Home
from nightcrew.runs.entries import AgentSession, Entry, LinkChanged, TaskEnded, TaskSent, TurnEnd, Usage, every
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


def _with_functions(entries: Sequence[Entry], script: str) -> str:
    return f"job={probed(entries).key}.{len(every(TurnEnd, entries))}.; {_MARKED}; {_END}; {script}"


def _script(session: Session, target: Target, *arguments: str) -> str:
    profile = ["--profile", target.profile] if target.profile else []
    command = f"{link.path(target.host.hermes_binary)} {shlex.join([*profile, *arguments])}"
    watched = f'left={round(session.spec.timeout) + 30}; {_WATCH}; export NIGHTCREW_JOB="$job"; exec {command}'
    return link.in_workspace(target, _with_functions(session.journal.entries, watched))


async def stop(home: Home, target: Target, entries: Sequence[Entry]) -> None:
    await link.call(home, target, _with_functions(entries, "end"))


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
    if record.state.sent:
        await stop(session.home, target, session.journal.entries)
        session.journal.write(LinkChanged(f"What was left on {target.alias} has been ended.", up=True))
    mode = _acp if probed(session.journal.entries).mode == "acp" else _chat
    return await mode(session, target, record)


async def _acp(session: Session, target: Target, record: Record) -> str:
    from nightcrew.external.acp.client import AcpAgent, ExitedError

    host, name, model = target.host, f"Hermes on {target.alias}", session.spec.model or target.host.model
    if host.toolsets or (host.provider and not model):
        unusable = "toolsets" if host.toolsets else "a provider without a model"
        mend = f"Upgrade it to 0.21, or take that out of remote.hosts.{target.alias}."
        raise RemoteError("invalid_config", f"{name} is too old to be given {unusable}. {mend}")
    # A persona of this machine judges its permission requests: the profile names one of Hermes's own.
    session.spec = session.spec.but(persona=None, workdir=probed(session.journal.entries).workspace)
    agent = AcpAgent(
        name,
        link.argv(target, _script(session, target, "acp")),
        session.home.env.for_commands(),
        workdir=str(session.spec.workdir),
        model=":".join(filter(None, [host.provider, model])),
        always_counts_tokens=True,
    )
    try:
        return await agent(session)
    except ExitedError as error:
        code = "remote_agent_failed" if record.state.sent else "remote_start_failed"
        raise link.fault(target, error.code, error.stderr) or RemoteError(code, str(error.error), "agent") from None


def _chat_arguments(session: Session, target: Target) -> list[str]:
    host, known = target.host, probed(session.journal.entries)
    folder = ["--in", known.workspace] if known.takes_folder else []
    form = ["--oneshot", "--query-file", "-", "--format", "stream-json"]
    form = form if known.mode == "stream-json" else ["-Q", "--query-file", "-"]
    options = {
        "--source": "tool",
        "--model": session.spec.model or host.model,
        "--provider": host.provider,
        "--toolsets": ",".join(host.toolsets),
        "--max-turns": str(session.spec.max_iterations),
        "--resume": session_id(session.journal.entries),
    }
    return [*folder, "chat", *form, *(word for flag, value in options.items() if value for word in (flag, value))]


async def _chat(session: Session, target: Target, record: Record) -> str:
    name, known = f"Hermes on {target.alias}", probed(session.journal.entries)
    if record.state.sent:
        raise record.broken_off(name)
    message, streams = record.message(from_start=not session_id(session.journal.entries)), known.mode == "stream-json"
    script = _script(session, target, *_chat_arguments(session, target))
    session.journal.write(TaskSent(f"{name} has the task.", counts_tokens=streams))
    async with link.connect(session.home, target, script, message.encode()) as child:
        result = await (_read_events(session, target, record, child) if streams else _read_text(child))
        code = await child.exit_code()
    if streams and result and code == link.SSH_FAILED:  # the link broke only after the last event
        code = result.get("exit_code")
    if fault := link.fault(target, code, child.stderr):
        raise fault
    named = re.search(r"^session_id: (\S+)", child.stderr, re.MULTILINE)
    its_session = result.get("session_id") or (named and named[1])
    session.journal.add(
        TaskEnded(f"{name} exited with status {code}.", code, str(its_session) if its_session else None)
    )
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
    async for event in link.messages(target, child):
        match event:
            case str(line) if line and warned < WARNINGS:
                warned += 1
                session.journal.note(f"Warning: Hermes printed a line that is no event: {one_line(line, 300)}")
            case {"type": "system", "session_id": str(its_session)}:
                session.journal.write(AgentSession(f"Its session is {its_session}.", its_session))
            case {"type": "text", "text": str(delta)}:
                record.text(delta)
            case {"type": "tool_use", "name": str(name), **more}:
                call_id = more.get("tool_call_id") or f"{name} {len(session.journal.entries)}"
                record.call(str(call_id), name, more.get("input") or {})
            case {"type": "tool_result", "name": str(name), **more}:
                oldest = next((each for each, call in record.open_calls.items() if call.name == name), None)
                call_id = more.get("tool_call_id") or oldest
                record.result(str(call_id), as_text(more.get("output", "")), error=bool(more.get("is_error")))
            case {"type": "result"} if isinstance(event, dict):
                result = event
    return result
