"""An Agent that has a run done by a process which speaks the Agent Client Protocol."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from nightcrew.external.acp.child import Child, last_words, started
from nightcrew.external.acp.permits import Permits
from nightcrew.external.acp.record import CARRY_ON, Record, session_id
from nightcrew.policy import approvals
from nightcrew.runs.entries import TaskEnded, TaskSent, TurnEnd, Usage, every
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session
from nightcrew.runs.tools import as_text
from nightcrew.text import one_line

CANCEL_PATIENCE = 3.0
NO_SUCH_METHOD = -32601


class ExitedError(Failed):
    """The process ended before it had answered."""

    def __init__(self, name: str, code: int | None, stderr: str) -> None:
        super().__init__("agent", f"{name} exited with status {code} before it answered.{last_words(stderr)}")
        self.code, self.stderr = code, stderr


@dataclass(frozen=True)
class AcpAgent:
    """An Agent. Each turn starts the process, and ends it however the turn ends."""

    name: str  # for messages
    argv: Sequence[str]
    env: Mapping[str, str]
    workdir: str  # absolute, on the agent's machine
    cwd: Path | None = None  # of the process
    model: str | None = None
    mcp_servers: Sequence[Mapping[str, Any]] = field(default_factory=list)  # in the protocol's form
    preface: str = ""  # goes before a new session's first message
    # Hermes passes a fault of its model off as its answer. Only the missing token count gives that away.
    always_counts_tokens: bool = False
    permits: Permits | None = None  # default: the plain ones

    async def __call__(self, session: Session) -> str:
        async with AsyncExitStack() as stack:
            try:
                child = await stack.enter_async_context(started(self.argv, self.env, self.cwd))
            except OSError as error:
                raise Failed("agent", f"Cannot start {self.argv[0]}: {error.strerror}.") from None
            turn = _Turn(self, session, child)
            stack.push_async_callback(turn.hang_up)
            try:
                return await turn.take()
            except RequestError as error:
                detail = f" ({one_line(as_text(error.data), 400)})" if error.data else ""
                raise Failed("agent", f"{self.name} refused the task: {error}{detail}") from None
            except ConnectionError:
                raise ExitedError(self.name, await child.exit_code(), child.stderr) from None


class _Turn:
    def __init__(self, agent: AcpAgent, session: Session, child: Child) -> None:
        self._agent, self._session = agent, session
        self._permits = agent.permits or Permits(session)
        self._record = Record(session, audited=not self._permits.proxied)
        self._connection = Connection(self._handle, child.stdin, child.stdout)
        self._where = {"cwd": agent.workdir, "mcpServers": list(agent.mcp_servers)}
        self._id = session_id(session.journal.entries)
        self._remembers = False
        self._options: list[dict[str, Any]] = []  # what the session lets a client set
        self._prompt: asyncio.Task[Any] | None = None
        self._calls: dict[str, dict[str, Any]] = {}
        # The connection only logs what a handler raises, so that comes back this way.
        self._stop: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    async def take(self) -> str:
        agent, record, send = self._agent, self._record, self._connection.send_request
        if not self._permits.proxied:
            approvals.withdraw(self._session.home, self._session.run.id)  # those of a process that has gone
        message = await self._open(record.message())
        if agent.model:
            await self._set_model(agent.model)
        doing = "takes the task up again" if record.state.sent else "has the task"
        self._session.journal.write(TaskSent(f"{agent.name} {doing}, in its session {self._id}.", self._id))
        prompt = {"sessionId": self._id, "prompt": [{"type": "text", "text": message}]}
        self._prompt = asyncio.create_task(send("session/prompt", prompt))
        await asyncio.wait([self._prompt, self._stop], return_when=asyncio.FIRST_COMPLETED)
        if self._stop.done():
            raise self._stop.result()
        return self._judge(self._prompt.result() or {})

    async def _open(self, message: str) -> str:
        """Load the run's session or make one, and return what to say in it."""
        agent, record, send = self._agent, self._record, self._connection.send_request
        hello = await send("initialize", {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}})
        if (version := hello.get("protocolVersion")) != PROTOCOL_VERSION:
            raise Failed("agent", f"{agent.name} speaks version {version} of ACP, and nightcrew {PROTOCOL_VERSION}.")
        if self._id and (hello.get("agentCapabilities") or {}).get("loadSession"):
            with suppress(RequestError):
                loaded = await send("session/load", {"sessionId": self._id, **self._where})
                self._options = (loaded or {}).get("configOptions") or []
        if self._remembers:
            return f"{CARRY_ON} It was:\n\n{message}" if record.state.sent else message
        if record.state.sent:
            raise record.broken_off(agent.name)
        if any(end.status == "succeeded" for end in every(TurnEnd, self._session.journal.entries)):
            raise Failed("agent", f"{agent.name} cannot load the conversation. Start a new run.")
        if message == CARRY_ON:
            message = record.message(from_start=True)
        made = await send("session/new", self._where)
        self._id, self._options = made["sessionId"], made.get("configOptions") or []
        return f"{agent.preface}\n\n{message}".lstrip()

    async def _set_model(self, model: str) -> None:
        """Hermes takes any model by `session/set_model`. The protocol has dropped that for a session's options."""
        send = self._connection.send_request
        try:
            await send("session/set_model", {"sessionId": self._id, "modelId": model})
        except RequestError as error:
            option = next((each["id"] for each in self._options if each.get("category") == "model"), None)
            if error.code != NO_SUCH_METHOD or option is None:
                raise
            await send("session/set_config_option", {"sessionId": self._id, "configId": option, "value": model})

    def _judge(self, response: dict[str, Any]) -> str:
        name, counted = self._agent.name, response.get("usage") or {}
        tokens = ("inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens")
        self._session.journal.add(TaskEnded(f"{name} has ended its turn."))
        answer = self._record.close(
            Usage(cost=0) if self._permits.proxied else Usage(*(counted.get(kind) or 0 for kind in tokens))
        )
        match response.get("stopReason"):
            case "max_turn_requests":
                raise self._record.too_many_steps()
            case "end_turn" if self._agent.always_counts_tokens and not counted:
                raise Failed("model_error", f"{name} got no answer from its model. {one_line(answer, 600)}".strip())
            case "end_turn" if answer:
                return answer
            case "end_turn":
                raise Failed("agent", f"{name} gave an empty answer.")
        raise Failed("agent", f"{name} stopped short ({response.get('stopReason')}).")

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Any:
        if method not in ("session/update", "session/request_permission"):
            if is_notification:
                return None
            raise RequestError.method_not_found(method)
        try:
            if self._stop.done():
                pass
            elif method == "session/update":
                self._update(params["update"])
            else:
                call = self._calls.get(params["toolCall"]["toolCallId"], {}) | _present(params["toolCall"])
                if (allowed := await self._allows(call)) is not None:
                    return once(allowed, params["options"])
        except Exception as error:
            if not self._stop.done():
                self._stop.set_result(error)
        return {"outcome": {"outcome": "cancelled"}}

    async def _allows(self, call: dict[str, Any]) -> bool | None:
        """None if the turn is stopped first: an agent waits for the answer before it heeds a cancel."""
        asking = asyncio.create_task(self._permits.allows(call, self._record.key_of(call["toolCallId"])))
        either: list[asyncio.Future[Any]] = [asking, self._stop]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else None
        finally:
            asking.cancel()

    def _update(self, update: dict[str, Any]) -> None:
        kind, record = update["sessionUpdate"], self._record
        if self._prompt is None:  # a load replays the conversation, which the journal has already
            self._remembers |= kind == "user_message_chunk"
        elif kind == "agent_message_chunk":
            record.text(update["content"].get("text", ""))
        elif kind in ("tool_call", "tool_call_update"):
            call_id = update["toolCallId"]
            call = self._calls[call_id] = self._calls.get(call_id, {}) | _present(update)
            if kind == "tool_call":
                record.call(call_id, *self._permits.recognise(call))
            if call.get("status") in ("completed", "failed"):
                record.result(call_id, _output_of(self._calls.pop(call_id)), error=_has_failed(call))
                if record.steps >= self._session.spec.max_iterations and not record.open_calls:
                    raise record.too_many_steps()

    async def hang_up(self) -> None:
        """An agent that is asked to stop ends its own commands, which may be out of a kill's reach."""
        if not self._stop.done():
            self._stop.set_result(Exception())
        try:
            if self._prompt and not self._prompt.done():
                with suppress(ConnectionError, RequestError, TimeoutError):
                    async with asyncio.timeout(CANCEL_PATIENCE):
                        await self._connection.send_notification("session/cancel", {"sessionId": self._id})
                        await self._prompt
        finally:
            with suppress(ConnectionError):
                await self._connection.close()


def once(allowed: bool, options: list[dict[str, Any]]) -> dict[str, Any]:
    """Only ever for this once: what holds for longer is for our policy to remember, not the agent."""
    wanted = "allow_once" if allowed else "reject_once"
    chosen = next((option["optionId"] for option in options if option["kind"] == wanted), None)
    return {"outcome": {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}}


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _has_failed(call: dict[str, Any]) -> bool:
    match call.get("rawOutput"):
        case {"metadata": {"exit": int(code)}} if code:  # OpenCode calls any command that ended "completed"
            return True
    return bool(call["status"] == "failed")


def _output_of(call: dict[str, Any]) -> str:
    shown = (part.get("content", {}).get("text") or part.get("path") for part in call.get("content", []))
    return "\n".join(filter(None, shown)) or as_text(call.get("rawOutput", ""))
