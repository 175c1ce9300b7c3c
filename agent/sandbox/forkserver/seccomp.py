"""Compiles rules about system calls into a seccomp filter, and installs it."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

from . import syscalls

ALLOW = 0x7FFF0000
ASK_SUPERVISOR = 0x7FC00000
KILL = 0x80000000

LOAD, AND, IF_EQUAL, IF_ABOVE, RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
NUMBER_AT, ARCHITECTURE_AT, ARGUMENTS_AT = 0, 4, 16
SET_MODE_FILTER = 1
NEW_LISTENER = 8


class Argument(NamedTuple):
    """A condition that holds when an argument's low 32 bits, under `mask`, equal `value`."""

    position: int
    value: int
    mask: int = 0xFFFFFFFF


class Rule(NamedTuple):
    call: str
    action: int
    when: tuple[Argument, ...] = ()


def fail(code: int) -> int:
    return 0x00050000 | code


def rules(calls: str, action: int, *when: Argument) -> list[Rule]:
    return [Rule(call, action, when) for call in calls.split()]


def install(policy: Iterable[Rule], *, listen: bool = False) -> int:
    """Installs a filter where the first match decides. With `listen`, returns the listener."""
    _, architecture = syscalls.ARCHITECTURES[os.uname().machine]
    program = [
        (LOAD, 0, 0, ARCHITECTURE_AT),
        (IF_EQUAL, 1, 0, architecture),
        (RETURN, 0, 0, KILL),  # 32-bit calls have other numbers
        (LOAD, 0, 0, NUMBER_AT),
        (IF_ABOVE, 0, 1, syscalls.NEWEST_REVIEWED),
        (RETURN, 0, 0, fail(errno.ENOSYS)),  # also x32; libraries fall back on older calls
    ]
    for rule in policy:
        program += _compile(rule)
    program.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return syscalls.call("seccomp", SET_MODE_FILTER, NEW_LISTENER if listen else 0, header)


def _compile(rule: Rule) -> list[tuple[int, int, int, int]]:
    """Returns a rule's BPF, which expects the call's number to be loaded, and leaves it loaded."""
    number = syscalls.number(rule.call)
    if number is None:
        return []
    body = [(RETURN, 0, 0, rule.action)]
    for argument in reversed(rule.when):
        body[:0] = [
            (LOAD, 0, 0, ARGUMENTS_AT + 8 * argument.position),
            (AND, 0, 0, argument.mask),
            (IF_EQUAL, 0, len(body), argument.value),
        ]
    if rule.when:
        body.append((LOAD, 0, 0, NUMBER_AT))
    return [(IF_EQUAL, 0, len(body), number), *body]
