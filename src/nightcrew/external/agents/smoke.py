"""The smoke test: a whole turn over ACP, through the gateway, to a model that is not there. It spends nothing."""

import asyncio
from tempfile import TemporaryDirectory
from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from nightcrew.errors import NightcrewError
from nightcrew.external.acp.child import last_words, started
from nightcrew.external.acp.client import once
from nightcrew.external.agents import launch
from nightcrew.external.agents.recipe import recipe
from nightcrew.external.agents.state import Install
from nightcrew.external.model_proxy.guest import Guest
from nightcrew.external.model_proxy.private import receiving
from nightcrew.home import Home
from nightcrew.models.request import OnText, Reply, Request, ToolCall
from nightcrew.runs.entries import Usage

PATIENCE = 180.0
ANSWER = "All is well."


class _Examinee(Guest):
    called = False

    async def ask(self, wanted: str, request: Request, on_text: OnText) -> Reply:
        tools = recipe(str(self.name)).tools
        for tool in request.tools:
            if tools.get(tool.name) == ("shell_exec", "command") and not self.called:
                self.called = True
                return Reply("", [ToolCall("call_1", tool.name, {"command": "true", "description": "Nothing"})])
        return Reply(ANSWER, usage=Usage(1, 1))


async def test(home: Home, install: Install) -> str:
    heard: list[str] = []
    questions, examinee = [], _Examinee(home, install.name)

    async def listen(method: str, params: Any, is_notification: bool) -> Any:
        if method == "session/request_permission":
            questions.append(params)
            return once(False, params["options"])
        if method == "session/update" and params["update"]["sessionUpdate"] == "agent_message_chunk":
            heard.append(params["update"]["content"].get("text", ""))

    argv = [str(install.program(home)), "acp"]
    as_in_a_run, own_home = {"NIGHTCREW_RUN": "smoke_test"}, launch.own_home(home, install.name)
    async with (
        receiving(examinee) as access,
        started(argv, launch.environment(home, install.name, *access) | as_in_a_run, own_home) as child,
        Connection(listen, child.stdin, child.stdout) as connection,
    ):
        try:
            with TemporaryDirectory() as workdir:
                async with asyncio.timeout(PATIENCE):
                    await _take_a_turn(connection, workdir)
                    while not heard:  # a notification may be handled after the response that follows it
                        await asyncio.sleep(0.05)
        except (ConnectionError, RequestError, TimeoutError) as error:
            how = f"exited with status {await child.exit_code()}" if isinstance(error, ConnectionError) else repr(error)
            raise NightcrewError(f"{install.name} did not answer: {how}.{last_words(child.stderr)}") from None
    if ANSWER not in "".join(heard):
        raise NightcrewError(f"{install.name} did not reach the gateway.{last_words(''.join(heard))}")
    if examinee.called and not questions:
        raise NightcrewError(f"{install.name} ran a command without asking, so policy would not see its calls.")
    return "It took a turn over ACP, through the gateway."


async def _take_a_turn(connection: Connection, workdir: str) -> None:
    send = connection.send_request
    await send("initialize", {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}})
    session_id = (await send("session/new", {"cwd": workdir, "mcpServers": []}))["sessionId"]
    await send("session/prompt", {"sessionId": session_id, "prompt": [{"type": "text", "text": "Is all well?"}]})
