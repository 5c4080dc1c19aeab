"""Where a chat's messages come from and its answers go: a pipe, or a person at a keyboard."""

import asyncio
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO, cast

import typer
from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import StdoutProxy

from nightcrew.cli import common
from nightcrew.text import visible

WRITE_EVERY = 0.02
LEAVE = ("/exit", "/quit")
HELP = "Enter sends, Alt-Enter breaks the line, Ctrl-C stops the turn, and Ctrl-D or /exit leaves."


class Console:
    """Each line of stdin is a message. Answers go to stdout, and all else to stderr."""

    def __init__(self) -> None:
        self.messages: deque[str] = deque()
        self.closed = self.busy = False
        self._news = asyncio.Event()

    @asynccontextmanager
    async def listening(self, stop_turn: Callable[[], None]) -> AsyncIterator[None]:
        loop, lines = asyncio.get_running_loop(), sys.stdin.buffer

        def read() -> None:
            with suppress(RuntimeError):  # the chat ended first
                for line in lines:
                    loop.call_soon_threadsafe(self._take, line.decode("utf-8-sig", "replace"))
                loop.call_soon_threadsafe(self._take, LEAVE[0])

        threading.Thread(target=read, daemon=True).start()
        yield

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), seconds)
        self._news.clear()

    def say(self, text: str) -> None:
        common.say(text)

    def tell(self, text: str, colour: str | None = None) -> None:
        common.tell(text, colour)

    def stream(self, delta: str) -> None:
        """A piece of an answer. A pipe gets whole answers only."""

    def _take(self, line: str) -> None:
        if (text := line.strip()) in LEAVE:
            self.closed = True
        elif text == "/help":
            self.tell(HELP)
        elif text and not self.closed:
            self.messages.append(text)
        self._news.set()


class Keyboard(Console):
    """The prompt stays at the bottom, and all output goes above it, so nothing spoils what is being typed.

    The line that is still arriving is drawn as part of the prompt, until it is whole.
    """

    def __init__(self, history: Path) -> None:
        super().__init__()
        history.touch(0o600)
        self._keys = KeyBindings()
        self._prompt: PromptSession[str] = PromptSession(
            self._above_the_cursor, history=FileHistory(history), key_bindings=self._keys, refresh_interval=0.3
        )
        self._arriving = ""
        self._reading: asyncio.Task[None] | None = None
        self._screen = sys.stdout, sys.stderr

    @property
    def is_typing(self) -> bool:
        return bool(self._prompt.default_buffer.text)

    async def step_aside(self, question: Callable[[], Awaitable[bool]], stop_turn: Callable[[], None]) -> bool:
        """Give the terminal to a question, and return its result. Ctrl-C ends it with the turn."""
        await self._stop_reading()
        await asyncio.sleep(WRITE_EVERY * 5)  # what was printed comes before the question
        loop = asyncio.get_running_loop()
        with redirect_stdout(self._screen[0]), redirect_stderr(self._screen[1]):
            asking = asyncio.ensure_future(question())
            loop.add_signal_handler(signal.SIGINT, asking.cancel)
            await asyncio.wait([asking])
            loop.remove_signal_handler(signal.SIGINT)
            if asking.cancelled():
                print()
                self.messages.clear()
                stop_turn()
        self._reading = asyncio.create_task(self._read())
        return not asking.cancelled() and asking.result()

    @asynccontextmanager
    async def listening(self, stop_turn: Callable[[], None]) -> AsyncIterator[None]:
        @self._keys.add("c-c")
        @self._keys.add("<sigint>")
        def interrupt(press: KeyPressEvent) -> None:
            if self.busy:
                self.messages.clear()
                stop_turn()
            elif press.current_buffer.text:
                press.current_buffer.reset()
            else:
                self.tell(HELP)

        self._keys.add("escape", "enter")(lambda press: press.current_buffer.insert_text("\n"))
        self.tell(HELP)
        with StdoutProxy(sleep_between_writes=WRITE_EVERY, raw=True) as proxy:
            above = cast(TextIO, proxy)
            with redirect_stdout(above), redirect_stderr(above):
                self._reading = asyncio.create_task(self._read())
                try:
                    yield
                finally:
                    await self._stop_reading()

    def tell(self, text: str, colour: str | None = None) -> None:
        print(typer.style(visible(text), fg=colour, dim=colour is None), flush=True)

    def stream(self, delta: str) -> None:
        *whole, self._arriving = (self._arriving + visible(delta).expandtabs(4)).split("\n")
        width = shutil.get_terminal_size().columns
        while len(self._arriving) > 4 * width:  # the prompt must not outgrow the screen
            cut = self._arriving.rfind(" ", 0, width) + 1 or width
            whole.append(self._arriving[:cut])
            self._arriving = self._arriving[cut:]
        if whole:
            self.say("\n".join(whole))
        self._prompt.app.invalidate()

    def _above_the_cursor(self) -> StyleAndTextTuples:
        if self._prompt.app.is_done or not self.busy:
            return [("bold", "> ")]
        return [("", f"{self._arriving}\n") if self._arriving else ("ansibrightblack", "working…\n"), ("bold", "> ")]

    async def _read(self) -> None:
        while not self.closed:
            try:
                self._take(await self._prompt.prompt_async())
            except EOFError:
                self._take(LEAVE[0])

    async def _stop_reading(self) -> None:
        if self._reading and self._reading.cancel():
            self._prompt.app.erase_when_done = True
            await asyncio.wait([self._reading])
            self._prompt.app.erase_when_done = False
