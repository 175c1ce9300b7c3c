"""Uses Landlock to limit which files a process tree may open, and whom it may signal."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Mapping

from .syscalls import call

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_DIR = (1 << bit for bit in range(5))
MAKE_CHAR, MAKE_BLOCK, TRUNCATE, IOCTL_DEVICE = 1 << 6, 1 << 11, 1 << 14, 1 << 15
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEVICE

READ = EXECUTE | READ_FILE | READ_DIR
DEVICE = READ_FILE | WRITE_FILE | TRUNCATE | IOCTL_DEVICE
EVERYTHING = ~(MAKE_CHAR | MAKE_BLOCK)

# The first version that guards each of these. Before it, seccomp has to.
GUARDS_TRUNCATION = 3
GUARDS_SIGNALS = 6  # and abstract unix sockets
GUARDS_UNIX_SOCKETS = 9

RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}  # how many file rights a version knows
BOTH_SCOPES = 0b11
ASK_VERSION = RULE_PATH_BENEATH = 1


def version() -> int:
    return call("landlock_create_ruleset", None, 0, ASK_VERSION)


def restrict(abi: int, rules: Mapping[str, int]) -> None:
    """Leaves only these rights beneath these paths. A later call can only take more away."""
    known = (1 << max(count for since, count in RIGHTS_SINCE.items() if since <= abi)) - 1
    attributes = struct.pack("QQQ", known, 0, BOTH_SCOPES if abi >= GUARDS_SIGNALS else 0)
    ruleset = call("landlock_create_ruleset", attributes, len(attributes))
    for path, rights in rules.items():
        try:
            handle = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        possible = known if stat.S_ISDIR(os.fstat(handle).st_mode) else known & FOR_FILES
        rule = struct.pack("=Qi", rights & possible, handle)
        call("landlock_add_rule", ruleset, RULE_PATH_BENEATH, rule)
        os.close(handle)
    call("landlock_restrict_self", ruleset)
    os.close(ruleset)
