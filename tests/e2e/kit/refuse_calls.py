"""Runs a command under a seccomp filter, as a container or an older kernel would have it.

Usage: refuse_calls.py RULES COMMAND...
RULES are separated by commas. Each is CALL:ERRNO, or CALL:ERRNO:ARGUMENT:MASK:VALUE.
"""

import ctypes
import os
import struct
import sys

LOAD, AND, JUMP_IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06
FAIL, ALLOW = 0x0005_0000, 0x7FFF_0000
SET_NO_NEW_PRIVS, SET_SECCOMP, MODE_FILTER = 38, 22, 2


def step(code: int, value: int, skip_otherwise: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skip_otherwise, value)


def assemble(rule: str) -> list[bytes]:
    call, errno, *test = map(int, rule.split(":"))
    body = [step(RETURN, FAIL | errno)]
    if test:
        argument, mask, value = test
        load = step(LOAD, 16 + 8 * argument)
        body = [load, step(AND, mask), step(JUMP_IF_EQUAL, value, 1), *body]
    return [step(LOAD, 0), step(JUMP_IF_EQUAL, call, len(body)), *body]


def main() -> None:
    steps = [each for rule in sys.argv[1].split(",") for each in assemble(rule)]
    steps.append(step(RETURN, ALLOW))
    program = ctypes.create_string_buffer(b"".join(steps))
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    zero = ctypes.c_ulong(0)
    if prctl(SET_NO_NEW_PRIVS, 1, zero, zero, zero) or prctl(
        SET_SECCOMP, MODE_FILTER, header, zero, zero
    ):
        sys.exit(f"cannot install the filter: {os.strerror(ctypes.get_errno())}")
    os.execvp(sys.argv[2], sys.argv[2:])


main()
