"""Compiles the project's files between runs, since a large test file takes longer than its tests.

No bytecode comes from a run. A run only marks what it had to compile, the supervisor compiles that
from the pristine copy, and a later run uses the result if its own source has the same bytes.
"""

from __future__ import annotations

import gc
import mmap
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from .setup import Setup

PLAIN, REWRITTEN = 1, 2  # pytest rewrites the assertions of test files


class Bytecode:
    def __init__(self, setup: Setup) -> None:
        self._paths = [
            f"{setup.project}/{path}"
            for path, (_, _, size) in setup.entries.items()
            if path.endswith(".py") and size <= setup.compiled_file_bytes
        ]
        self._positions = {path: position for position, path in enumerate(self._paths)}
        self._marks = mmap.mmap(-1, len(self._paths) + 1)  # shared with the runs
        self._room = setup.compiled_bytes
        self._tried: set[tuple[str, int]] = set()
        self._compiled: dict[tuple[str, int], tuple[bytes, Any]] = {}  # the source, and the result
        self._rewriter: Any = sys.modules.get("_pytest.assertion.rewrite")

    def catch_up(self, interrupted: Callable[[], bool]) -> None:
        """Compiles marked files in the supervisor, on the restored copy, until a job arrives."""
        marks = self._marks[:]
        self._marks[:] = bytes(len(marks))
        for path, kind in zip(self._paths, marks):  # noqa: B905
            if kind and (path, kind) not in self._tried and self._room > 0:
                if interrupted():
                    return
                self._tried.add((path, kind))
                # A file with an error or a warning is left for each run to report.
                with suppress(Exception), warnings.catch_warnings():
                    warnings.simplefilter("error")
                    self._compile(path, kind)

    def use(self) -> None:
        """Makes the imports of this run use the bytecode that the supervisor has compiled."""
        source_to_code = SourceFileLoader.source_to_code
        rewrite_test: Any = getattr(self._rewriter, "_rewrite_test", None)

        def plain(loader: Any, source: Any, path: Any, *more: Any, **options: Any) -> Any:
            code = None if options else self._find(path, PLAIN, source)
            return code or source_to_code(loader, source, path, *more, **options)

        def rewritten(path: Path, config: Any) -> Any:
            usual = not config.getini("enable_assertion_pass_hook")
            found = self._find(str(path), REWRITTEN, path.read_bytes()) if usual else None
            return found or rewrite_test(path, config)

        SourceFileLoader.source_to_code = plain  # type: ignore[assignment]
        # pytest has no public way in. Should this one change, test files are just compiled anew.
        if rewrite_test and rewrite_test.__code__.co_argcount == rewritten.__code__.co_argcount:
            self._rewriter._rewrite_test = rewritten  # noqa: SLF001

    def _compile(self, path: str, kind: int) -> None:
        source = Path(path).read_bytes()
        if kind == REWRITTEN:
            result = self._rewriter._rewrite_test(Path(path), None)  # noqa: SLF001
        else:
            result = compile(source, path, "exec", dont_inherit=True)
        self._compiled[path, kind] = source, result
        self._room -= len(source)
        gc.collect()
        gc.freeze()

    def _find(self, path: str, kind: int, source: object) -> Any:
        pristine, result = self._compiled.get((path, kind), (None, None))
        if path in self._positions:
            self._marks[self._positions[path]] = kind
        return result if source == pristine else None
