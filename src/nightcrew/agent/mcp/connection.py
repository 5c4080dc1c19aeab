"""A connection to one entry of `mcp_servers`. Importing this takes a second."""

import asyncio
import base64
import json
import logging
import os
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import IO, Any, Self, TextIO, cast

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from nightcrew import documents
from nightcrew.agent.mcp.servers import settings_of
from nightcrew.documents import Content
from nightcrew.home import Home
from nightcrew.runs.tools import Parts, ToolError, as_text
from nightcrew.text import one_line
from nightcrew.tls import certificates
from nightcrew.units import format_duration

START_LIMIT = 30.0
QUIET_LIMIT = 86400.0  # an event stream is silent between calls
TOOL_LIMIT = 500

# The library logs a traceback for each stray line that a server prints. Faults that matter reach us as errors.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class DeadServerError(ToolError):
    """The server did not start, or has gone."""


class Connection:
    """The library's client must be closed by the task that opened it, so a task of its own holds it."""

    def __init__(self, home: Home, name: str, env: Mapping[str, str] | None = None) -> None:
        self._home, self.name, self._settings = home, name, settings_of(home, name)
        self._env = dict(env or {})
        self.tools: list[types.Tool] = []
        self.instructions: str | None = None
        self._refused: int | None = None  # the HTTP status, which the library keeps to itself
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._stderr: IO[str] | None = None
        self._fault = "it closed the connection"

    async def __aenter__(self) -> Self:
        self._holder = asyncio.create_task(self._hold())
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            self._holder.cancel()
            await self.__aexit__()
            raise
        if self._client is None:
            raise DeadServerError(f"The MCP server '{self.name}' did not start: {self._fault}.")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        if self._holder:
            await asyncio.wait([self._holder])

    async def call(self, tool: str, arguments: dict[str, Any]) -> Parts:
        """Raises ToolError."""
        if self._client is None:
            raise DeadServerError(f"The MCP server '{self.name}' is gone: {self._fault}.")
        try:
            async with asyncio.timeout(self._settings.timeout):
                result = await self._client.call_tool(tool, arguments)
        except TimeoutError:
            limit = format_duration(self._settings.timeout)
            raise ToolError(f"The MCP server '{self.name}' gave no answer in {limit}. It may have acted.") from None
        except MCPError as error:
            if error.code != types.CONNECTION_CLOSED:
                why = self._refusal() or error.message
                raise ToolError(f"The MCP server '{self.name}' refused the call: {why}") from None
            why = self._in_words(error)
            raise DeadServerError(f"The MCP server '{self.name}' is gone: {why}. It may have acted.") from None
        found = [part for block in result.content for part in await _content(block, tool)]
        if result.structured_content and not _is_said(result.structured_content, found):
            found.append(as_text(result.structured_content))
        parts = Parts(found)
        if result.is_error:
            raise ToolError(str(parts) or "The tool failed, and gave no reason.")
        return parts

    async def _hold(self) -> None:
        with tempfile.TemporaryFile("a+") as self._stderr:
            try:
                async with AsyncExitStack() as stack, asyncio.timeout(START_LIMIT) as starting:
                    transport = await self._transport(stack)
                    client = await stack.enter_async_context(Client(transport, validate_tool_results=False))
                    await self._list_tools(client)
                    self.instructions = client.instructions
                    starting.reschedule(None)
                    self._client = client
                    self._settled.set()
                    await self._closing.wait()
            except TimeoutError:
                self._fault = f"it gave no answer in {format_duration(START_LIMIT)}"
            except Exception as error:
                self._fault = self._in_words(error)
            finally:
                self._client = self._stderr = None
                self._settled.set()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        settings = self._settings
        if settings.url and settings.type == "sse":
            return sse_client(settings.url, settings.headers, timeout=START_LIMIT, sse_read_timeout=QUIET_LIMIT)
        if settings.url:
            http = httpx2.AsyncClient(verify=certificates(), headers=settings.headers, timeout=None)
            await stack.enter_async_context(http)
            http.event_hooks["response"].append(self._note_status)
            return streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)
        command, *args = map(os.path.expanduser, [str(settings.command), *settings.args])
        env = self._home.env.for_commands() | self._env | settings.env
        # Not in the workdir, where files that an agent wrote could change what a launcher such as npx runs.
        cwd = Path.home() / Path(settings.cwd).expanduser()
        parameters = StdioServerParameters(command=command, args=args, env=env, cwd=cwd)
        return stdio_client(parameters, cast(TextIO, self._stderr))

    async def _list_tools(self, client: Client) -> None:
        cursor = None
        while client.server_capabilities.tools is not None:
            page = await client.list_tools(cursor=cursor)
            self.tools += page.tools
            if len(self.tools) > TOOL_LIMIT:
                raise ToolError(f"it has more than the limit of {TOOL_LIMIT} tools")
            if not (cursor := page.next_cursor):
                break

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._refused = response.status_code if response.status_code in (401, 403) else None

    def _refusal(self) -> str | None:
        mend = f"Put a valid token in mcp_servers.{self.name}.headers"
        return f"HTTP {self._refused}, not authorized. {mend}" if self._refused else None

    def _in_words(self, error: BaseException) -> str:
        """The cause, with the last line that the server wrote to stderr."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, httpx2.HTTPStatusError) and error.response.status_code in (401, 403):
            self._refused = error.response.status_code
        causes = [self._refusal() or str(error.__cause__ or error) or type(error).__name__]
        if self._stderr:
            file = self._stderr.fileno()
            tail = os.pread(file, 4096, max(0, os.fstat(file).st_size - 4096))
            causes += tail.decode(errors="replace").strip().splitlines()[-1:]
        return one_line(self._home.env.mask("; ".join(causes)), 400).rstrip(".")


def _is_said(structured: object, found: list[Content]) -> bool:
    """Most servers send a result both ways, and wrap one that is no object in {"result": …}."""
    texts = [part for part in found if isinstance(part, str)]
    values: list[object] = []
    for text in texts:
        values.append(text)
        with suppress(ValueError, RecursionError):
            values[-1] = json.loads(text)
    forms = [*texts, *values, texts, values]
    return structured in forms or structured in [{"result": form} for form in forms]


async def _content(block: types.ContentBlock, tool: str) -> list[Content]:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return [text]
        case types.ResourceLink():
            return [f"[{block.name}: {block.uri}]"]
        case types.ImageContent(data=data):
            return await _file(data, tool)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, uri=uri)):
            return await _file(data, str(uri))
    return [f"[{block.type} content, which cannot be shown]"]


async def _file(encoded: str, name: str) -> list[Content]:
    """The call has acted by now, so a file that cannot be read is no failure of it."""
    try:
        return await documents.read(base64.b64decode(encoded), name, documents.WHOLE)
    except (documents.UnreadableError, ValueError) as error:
        return [f"[A file is left out. {error}]"]
