"""A filter of system calls, for what neither mounts nor Landlock stop: above all, sockets such as Docker's."""

import errno
import platform
import socket
import struct
from functools import cache
from typing import Literal

Sockets = Literal["none", "tcp", "internet"]
# The audit architecture; socket, socketpair, listen, sendto, sendmsg and sendmmsg; and add_key, request_key and keyctl.
MACHINES = {
    "x86_64": (0xC000003E, (41, 53, 50, 44, 46, 307), (248, 249, 250)),
    "aarch64": (0xC00000B7, (198, 199, 201, 206, 211, 269), (217, 218, 219)),
}
_IO_URING_SETUP, _X32, _FAST_OPEN = 425, 0x40000000, 0x20000000
_LOAD, _AND, _EQUALS, _AT_LEAST, _HAS, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _REFUSE = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x50000 | errno.EPERM)
Code = list[tuple[int, int, int, int]]


def _argument(index: int) -> Code:
    return [(_LOAD, 0, 0, 16 + 8 * index)]


def _when(value: int, then: Code, test: int = _EQUALS) -> Code:
    return [(test, 0, len(then), value), *then]


def _require(*values: int) -> Code:
    return [*((_EQUALS, len(values) - at, 0, value) for at, value in enumerate(values)), _REFUSE]


@cache
def program(sockets: Sockets) -> bytes:
    architecture, (new, pair, listen, sendto, sendmsg, sendmmsg), keyring = MACHINES[platform.machine()]
    kind = [*_argument(1), (_AND, 0, 0, 0xF)]
    internet = (socket.AF_INET, socket.AF_INET6)
    plain_tcp = [*_argument(2), *_require(0, socket.IPPROTO_TCP)]
    opening = {
        "none": [_REFUSE],
        "tcp": [*_argument(0), *_require(*internet), *kind, *_require(socket.SOCK_STREAM), *plain_tcp],
        "internet": [*_argument(0), *_require(*internet, 16)],  # and netlink, which lists the interfaces
    }[sockets]
    code = [(_LOAD, 0, 0, 4), *_require(architecture), (_LOAD, 0, 0, 0), *_when(_X32, [_REFUSE], _AT_LEAST)]
    code += _when(new, [*opening, _ALLOW])
    # A datagram socket of a pair can still send to any path, and a fast open connects past Landlock.
    code += _when(pair, [*kind, *_require(socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW])
    for call, flags in ((sendto, 3), (sendmsg, 2), (sendmmsg, 3)):
        code += _when(call, [*_argument(flags), *_when(_FAST_OPEN, [_REFUSE], _HAS), _ALLOW])
    for call in (_IO_URING_SETUP, *keyring, *([listen] if sockets == "tcp" else [])):
        code += _when(call, [_REFUSE])
    return b"".join(struct.pack("HBBI", *step) for step in (*code, _ALLOW))
