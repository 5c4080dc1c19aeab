"""What outside agents call: the configured models at /v1, and tools at /mcp."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Callable, Mapping
from importlib import import_module
from typing import Any

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from nightcrew.agent.tools import memory as memory_tools
from nightcrew.budget.meter import BudgetError
from nightcrew.errors import NightcrewError, NotFoundError, UsageError
from nightcrew.external.model_proxy import tokens
from nightcrew.external.model_proxy.guest import Guest, private_memory
from nightcrew.external.model_proxy.wire import Answer, Chat
from nightcrew.home import Home
from nightcrew.models.request import ModelError, Reply
from nightcrew.policy import access
from nightcrew.runs.tools import FunctionTool

PATHS = ("/v1/chat/completions", "/v1/models", "/mcp")
FOLDER = "/v1/"  # a client that asks there for more is told what there is
BODY_LIMIT = 10_000_000
_LISTED = {"object": "model", "created": 0, "owned_by": "nightcrew"}
_FAULTS = {
    "too_long": (400, "context_length_exceeded"),
    "refused": (400, "request_refused"),
    "setup": (424, "model_unusable"),  # not the provider's 401, which the caller would blame on its own token
    "rate_limit": (429, "rate_limit_exceeded"),
    "timeout": (504, "model_timeout"),
}


def standing_guest(home: Home, token: str) -> Guest | None:
    return Guest(home, None) if access.is_token(home, token) else tokens.bearer_of(home, token)


class ModelProxy:
    """An ASGI app that checks tokens itself."""

    def __init__(
        self,
        home: Home,
        identify: Callable[[Home, str], Guest | None] = standing_guest,
        owners_tools: Callable[[], Mapping[str, FunctionTool]] = dict,
    ) -> None:
        """`owners_tools` are for whoever has the daemon's own token. Any other guest gets only its memory."""
        self._home, self._identify, self._owners_tools = home, identify, owners_tools
        self._servers: dict[tuple[str | None, str], Any] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            guest = self._identify(self._home, access.bearer(request.headers.get("authorization", "")))
            match request.method, scope["path"]:
                case _ if guest is None:
                    response = _error(401, "invalid_api_key", "Send a token from `nightcrew agent token NAME`.")
                case "POST", "/v1/chat/completions":
                    return await self._complete(guest, request, send)
                case "POST", "/mcp":
                    return await self._serve_tools(guest, scope, receive, send)
                case "GET", "/v1/models":
                    models = [{"id": name, **_LISTED} for name in guest.models()]
                    response = JSONResponse({"object": "list", "data": models})
                case _, path if path in PATHS:
                    response = _error(405, "method_not_allowed", f"{path} does not take {request.method}.")
                case _:
                    response = _error(404, "unknown_url", f"This gateway has only {', '.join(PATHS)}.")
        except ClientDisconnect:
            return None
        except NightcrewError as error:
            response = self._explain(error)
        await response(scope, receive, send)

    async def _complete(self, guest: Guest, request: Request, send: Send) -> None:
        """Nothing is sent before the model's first word, so that a refusal has its proper status."""
        chat, deltas = await _read(request), asyncio.Queue[str | None]()
        asking = asyncio.create_task(guest.ask(chat.model, chat.request(), deltas.put_nowait if chat.stream else None))
        asking.add_done_callback(lambda _: deltas.put_nowait(None))
        hang_up = asyncio.ensure_future(request.receive())
        hang_up.add_done_callback(lambda _: asking.cancel())
        try:
            if (first := await deltas.get()) is None:
                if asking.cancelled():
                    raise ClientDisconnect
                reply = asking.result()
                if not chat.stream:
                    body = json.dumps(Answer(chat).whole(reply))
                    return await Response(body, media_type="application/json")(request.scope, request.receive, send)
                deltas.put_nowait(None)
            headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async for event in self._events(Answer(chat), first or asking.result().text, deltas, asking):
                await send({"type": "http.response.body", "body": f"data: {event}\n\n".encode(), "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            hang_up.cancel()
            await asyncio.gather(hang_up, asking, return_exceptions=True)

    async def _events(
        self, answer: Answer, first: str, deltas: asyncio.Queue[str | None], asking: asyncio.Task[Reply]
    ) -> AsyncIterator[str]:
        yield json.dumps(answer.chunk(role="assistant", content=first))
        while (delta := await deltas.get()) is not None:
            yield json.dumps(answer.chunk(content=delta))
        if asking.cancelled():
            return
        if isinstance(error := asking.exception(), NightcrewError):
            yield bytes(self._explain(error).body).decode()
            return
        for chunk in answer.last_chunks(asking.result()):
            yield json.dumps(chunk)
        yield "[DONE]"

    async def _serve_tools(self, guest: Guest, scope: Scope, receive: Receive, send: Send) -> None:
        """With no sessions, so that nothing outlives a request and a restart loses nothing."""
        await asyncio.to_thread(import_module, "nightcrew.external.mcp_server")  # a second, the first time
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from nightcrew.external.mcp_server import build_server

        if (key := (guest.name, guest.persona)) not in self._servers:
            tools = {tool.name: tool for tool in memory_tools.TOOLS} if guest.name else self._owners_tools()
            memory = private_memory(guest.name) if guest.name else None
            self._servers[key] = build_server(self._home, tools, memory=memory, persona=guest.persona)
        manager = StreamableHTTPSessionManager(self._servers[key], json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    def _explain(self, error: NightcrewError) -> Response:
        headers = {}
        match error:
            case BudgetError():
                status, code = 402, "budget_exceeded"
            case ModelError():
                status, code = _FAULTS.get(error.fault, (502, "model_failed"))
                headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else {}
            case NotFoundError():
                status, code = 404, "model_not_found"
            case UsageError():
                status, code = 400, "invalid_request"
            case _:
                status, code = 503, "unavailable"
        return _error(status, code, self._home.env.mask(str(error)), headers)


async def _read(request: Request) -> Chat:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > BODY_LIMIT:
            raise UsageError(f"The request is larger than the limit of {BODY_LIMIT:,} bytes.")
    try:
        return Chat.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "The body"
        raise UsageError(f"{where}: {fault['msg'].removeprefix('Value error, ')}") from None


def _error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Response:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind, "param": None, "code": code}}, status, headers)
