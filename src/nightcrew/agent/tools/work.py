"""The work tools: shell and files."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from typing import Annotated, Any

from pydantic import Field

from nightcrew.agent.tools import files
from nightcrew.backends import routing, shell
from nightcrew.backends.auto import NEEDS
from nightcrew.backends.base import OUTPUT_LIMIT, SeveredError, backend_of
from nightcrew.backends.walls.plan import is_contained
from nightcrew.config.fields import Timeout
from nightcrew.errors import unknown
from nightcrew.home import Home
from nightcrew.runs.entries import Intent, ModelReply, every
from nightcrew.runs.feature import ON_THIS_MACHINE, Feature, toolbox
from nightcrew.runs.outcome import Failed
from nightcrew.runs.outputs import shorten
from nightcrew.runs.session import Call, Session, Tool
from nightcrew.runs.spec import ALWAYS_OFFERED, RunSpec
from nightcrew.runs.tools import FunctionTool, Parts, ToolError, mcp_tool_name, tool
from nightcrew.text import clip

STATUS_WAIT = 10.0
Positive = Annotated[int, Field(ge=1)]


def _outlasts_a_cut(function: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
    """Report a broken connection to the model, which can check what became of the command. The run goes on."""

    @wraps(function)
    async def told(**arguments: Any) -> object:
        try:
            return await function(**arguments)
        except SeveredError as error:
            raise ToolError(str(error)) from None

    return told


@tool("write")
@_outlasts_a_cut
async def shell_exec(
    call: Call,
    command: str,
    timeout: Timeout = shell.COMMAND_TIMEOUT,
    background: bool = False,
    needs: str | list[str] = "",
    outside: bool = False,  # policy acts on it
) -> str:
    """Run a shell line in the workdir, with stdin closed. `timeout` is in seconds. In the background, returns an id."""
    if timeout <= 0 and not background:
        raise ToolError("Nothing was run. `timeout` must be above 0.")
    async with routing.for_needs(call.session, needs) as backend:
        if background:
            await shell.start(backend, command, tag=call.key)
            return f"Started in the background with id {call.key}. It is ended when the run ends."
        done = await shell.run(backend, command, tag=call.key, timeout=timeout, limit=shell.KEPT_OUTPUT)
    report = shorten(call.session, shell.report(done, timeout), OUTPUT_LIMIT)
    if done.exit_code != 0:
        raise ToolError(report)
    return report


@tool("read")
@_outlasts_a_cut
async def shell_status(call: Call, id: str) -> str:
    """A background command's output and state. Waits a little for it to end."""
    entries = call.session.journal.entries
    asked = [one for reply in every(ModelReply, entries) for one in reply.calls if one.key == id]
    found = None
    if asked and isinstance(args := asked[0].args, dict):
        async with routing.for_needs(call.session, args.get("needs")) as backend:
            found = await shell.status(backend, id, wait=STATUS_WAIT)
    if not found:
        raise ToolError(f"No background command has the id '{id}'.")
    if found.exit_code is None:
        began = next(intent.at for intent in every(Intent, entries) if intent.key == id)
        so_far = clip(call.session.home.env.mask(found.output), OUTPUT_LIMIT)  # it is kept once, when it is whole
        return f"{so_far}\n[still running after {entries[-1].at - began + STATUS_WAIT:.0f}s]".lstrip()
    report = shorten(call.session, f"{found.output.rstrip()}\n[exit code {found.exit_code}]".lstrip(), OUTPUT_LIMIT)
    if found.exit_code:
        raise ToolError(report)
    return report


@tool("read")
@_outlasts_a_cut
async def read_file(
    call: Call, path: str, offset: Annotated[int, Field(ge=0)] = 1, limit: Positive = 2000
) -> str | Parts:
    """Read `limit` lines from `offset`; of a PDF, DOCX or XLSX, pages. Also shows images."""
    return await files.page(backend_of(call.session), path, max(offset, 1), limit)


@tool("write")
@_outlasts_a_cut
async def write_file(call: Call, path: str, content: str) -> str:
    """Create or overwrite a file."""
    await shell.write(backend_of(call.session), path, content.encode())
    return f"Wrote {path}."


@tool("write")
@_outlasts_a_cut
async def edit_file(call: Call, path: str, old: str, new: str) -> str:
    """Replace `old`, which must occur exactly once in the file, with `new`."""
    await files.edit(backend_of(call.session), path, old, new)
    return f"Edited {path}."


@tool("database")
def report_failure(reason: str) -> str:
    """End the run as failed, when the task cannot be done."""
    raise Failed("agent", reason.strip() or "The agent gave up, and gave no reason.")


@dataclass(frozen=True)
class _ShellTool(FunctionTool):
    """It takes `needs` and `outside` everywhere, and shows each only where it does something."""

    routed: bool
    walled: bool

    @cached_property
    def parameters(self) -> dict[str, Any]:
        shown = {
            name: field
            for name, field in shell_exec.parameters["properties"].items()
            if name not in ("needs", "outside")
        }
        if self.routed:
            shown["needs"] = {
                "enum": list(NEEDS),
                "type": "string",
                "description": "Runs it elsewhere. Omit to run here.",
            }
        if self.walled:
            shown["outside"] = {"type": "boolean"}
        return shell_exec.parameters | {"properties": shown}


@cache
def _shell_tool(routed: bool, walled: bool) -> Tool:
    return _ShellTool(shell_exec.function, shell_exec.effect, routed, walled)


class Work(Feature):
    executors = ON_THIS_MACHINE

    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        routed = (spec.backend or home.config.execution.backend) == "auto"
        run = _shell_tool(routed, is_contained(spec) and spec.backend in ("local", "auto"))
        return run, shell_status, read_file, write_file, edit_file, report_failure

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        if spec.tools and not spec.creator:
            _check_tool_names(home, spec)
        return spec

    async def verify(self, session: Session, output: str) -> None:
        if check := session.spec.check:
            done = await shell.run(backend_of(session), check, tag="check", timeout=session.spec.timeout, stdin=output)
            if done.exit_code != 0:
                said = clip(shell.report(done, session.spec.timeout), 2000)
                raise Failed("check", f"The check `{check}` failed: {said}", output)


def _check_tool_names(home: Home, spec: RunSpec) -> None:
    """An MCP server's tools are known only once it has started, so its prefix is enough."""
    known, prefixes = toolbox(home, spec), tuple(map(mcp_tool_name, home.config.mcp_servers))
    for name in spec.tools or ():
        if name not in (*known, *ALWAYS_OFFERED, "none") and "*" not in name and not name.startswith(prefixes):
            raise unknown("tool", name, known)
