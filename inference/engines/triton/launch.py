"""Launches kernels, or only compiles them, several at a time."""

import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import triton

_compiling = ContextVar("compiling", default=False)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: object, **named: object) -> None:
    kernel.run(*arguments, grid=grid, warmup=_compiling.get(), **named)


@contextmanager
def compiling_only() -> Iterator[None]:
    """Makes each launch only start its kernel's compilation, and waits for all on leaving.

    A kernel that fails to compile raises its error at its first real launch.
    """
    before, collecting = _compiling.set(True), gc.isenabled()
    # In older Pythons, a collection inside `ast.parse` lets in another thread, whose own parse then
    # makes the first fail with a SystemError.
    gc.disable()
    try:
        with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            yield
    finally:
        _compiling.reset(before)
        if collecting:
            gc.enable()
