"""How a program gets to a shell somewhere else, and how its result comes back.

The far side always starts as BOOT, and reads the rest from stdin, so that no secret is on a command line. It frames
each output stream with marks. Those tell the program's output from a login banner, its exit code from a client's,
its exit from the end of the children that it leaves, and all of these from a connection that broke.
"""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence

from nightcrew.backends.base import Completed, Output
from nightcrew.errors import NightcrewError

BOOT = ("sh", "-c", 'IFS= read -r line && eval "$line"')
# The trap lets the frame outlive a `kill 0`, and fd 3 keeps this shell's own "Killed" out of the output.
_FRAME = r"""mark() { printf '\1%s%03d' "$0" "$1"; printf '\1%s%03d' "$0" "$1" >&3; }
exec 3>&2 2>/dev/null; trap : HUP INT TERM; mark 0; (exec "$@" 2>&3 3>&-); mark $?"""
_CODE_DIGITS = 3


class Stream:
    """Noise, a mark, the output, and a mark with the exit code."""

    def __init__(self, mark: bytes, limit: int) -> None:
        self.noise, self.output = Output(1000), Output(limit)
        self.codes: list[int] = []
        self._mark, self._held = mark, b""

    def feed(self, data: bytes) -> None:
        self._held += data
        size = len(self._mark) + _CODE_DIGITS
        while 0 <= (at := self._held.find(self._mark)) <= len(self._held) - size:
            self.release(at)
            self.codes.append(int(self._held[len(self._mark) : size]))
            self._held = self._held[size:]
        self.release(max(len(self._held) - size, 0))

    def release(self, count: int | None = None) -> None:
        """Pass on what was held back because a mark might begin in it."""
        passed = self._held[:count]
        self._held = self._held[len(passed) :]
        if len(self.codes) < 2:
            (self.output if self.codes else self.noise).feed(passed)


class Exchange:
    def __init__(self, limit: int) -> None:
        self._nonce = os.urandom(12).hex()
        self._streams = {fd: Stream(b"\1" + self._nonce.encode(), limit) for fd in (1, 2)}
        self.begun, self.over = asyncio.Event(), asyncio.Event()
        self.fault = ""

    def request(self, argv: Sequence[str], directory: str, variables: Mapping[str, str]) -> bytes:
        """The line for BOOT. A line break in a word is written as $1, which is set to the last character of IFS."""
        exports = "".join(f"export {_word(f'{name}={value}')}; " for name, value in variables.items())
        program = " ".join(map(_word, ["sh", "-c", _FRAME, self._nonce, *argv]))
        line = f'set -- "${{IFS#??}}"; cd {_word(directory)} || exit; {exports}exec {program}\n'
        if "\0" in line:
            raise NightcrewError("A command, a path or a variable cannot hold a NUL character.")
        return line.encode(errors="surrogateescape")

    def receive(self, fd: int, data: bytes) -> None:
        self._streams[fd].feed(data)
        if self._streams[fd].codes:
            self.begun.set()
        if self.exit_code is not None:
            self.over.set()

    def hang_up(self) -> None:
        self.begun.set()
        self.over.set()

    @property
    def exit_code(self) -> int | None:
        out, err = (stream.codes for stream in self._streams.values())
        return out[1] if len(out) > 1 and len(err) > 1 else None

    def result(self) -> Completed:
        for stream in self._streams.values():
            stream.release()
        return Completed(self.exit_code, *(stream.output for stream in self._streams.values()))

    def complaint(self) -> str:
        """What was said about a program that did not finish."""
        stderr = self.result().stderr
        said = [self.fault, *(str(stream.noise) for stream in self._streams.values()), str(stderr)[-300:]]
        return " ".join(" ".join(said).split()) or "It gave no answer."


def _word(text: str) -> str:
    return shlex.quote(text).replace("\n", "'\"$1\"'")
