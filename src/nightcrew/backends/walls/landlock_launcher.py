"""A script that confines itself and then becomes the command: FILTER RULE… -- COMMAND…

A rule is r or w and a path, or p and a port. It imports little, since every command waits for it.
"""

import ctypes
import os
import struct
import sys

_CREATE, _ADD, _RESTRICT = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICES, _BIND, _CONNECT, _SOCKETS_AND_SIGNALS = 1 << 6 | 1 << 11, 1, 2, 3
_NO_NEW_PRIVILEGES, _SECCOMP, _DAC_OVERRIDE = 38, 22, 2
_SIGPIPE, _SIGXFSZ = 13, 25
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        sys.exit(f"Nothing was run, because the walls cannot be put up: {os.strerror(ctypes.get_errno())}.")
    return result


def confine(program: bytes, rules: list[str]) -> None:
    version = checked(libc.syscall(_CREATE, None, 0, 1))
    everything = (1 << min(12 + version, 15)) - 1
    network, scopes = (_BIND | _CONNECT) * (version >= 4), _SOCKETS_AND_SIGNALS * (version >= 6)
    ruleset = checked(libc.syscall(_CREATE, struct.pack("QQQ", everything, network, scopes), 24, 0))
    rights = {"l": _READ_DIR, "r": _EXECUTE | _READ_FILE, "w": everything & ~_MAKE_DEVICES}
    for kind, target in ((rule[0], rule[1:]) for rule in ("l/", *rules)):
        if kind == "p":
            checked(libc.syscall(_ADD, ruleset, 2, struct.pack("QQ", _CONNECT, int(target)), 0))
        elif (opened := libc.open(os.fsencode(target), os.O_PATH | os.O_NOFOLLOW)) >= 0:
            of_its_type = everything if os.path.isdir(target) else _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE  # noqa: PTH112
            libc.syscall(_ADD, ruleset, 1, struct.pack("=Qi", rights[kind] & of_its_type, opened), 0)
            os.close(opened)
    checked(libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0))
    if os.getuid() == 0:
        header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
        if libc.capset(header, struct.pack("6I", _DAC_OVERRIDE, _DAC_OVERRIDE, 0, 0, 0, 0)) < 0:
            checked(libc.capset(header, bytes(24)))
    checked(libc.syscall(_RESTRICT, ruleset, 0))
    code = ctypes.create_string_buffer(program)
    checked(libc.prctl(_SECCOMP, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(code)), 0, 0))


if __name__ == "__main__":
    end = sys.argv.index("--")
    confine(bytes.fromhex(sys.argv[1]), sys.argv[2:end])
    for ignored in (_SIGPIPE, _SIGXFSZ):  # by Python, and a command would inherit that
        libc.signal(ignored, None)
    os.execvp(sys.argv[end + 1], sys.argv[end + 1 :])
