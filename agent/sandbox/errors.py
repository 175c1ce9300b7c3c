"""Defines the sandbox's one error. What the code inside does is reported, and never raised."""

from typing import Literal

Code = Literal[
    "bad_path",
    "bad_limit",
    "too_large",
    "bad_interpreter",
    "no_pytest",
    "no_toolchain",
    "sandbox_off",
]


class SandboxError(Exception):
    """Says what happened and what to do. `code` is the stable name that clients see."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
