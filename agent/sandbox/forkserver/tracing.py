"""Records which of the project's lines a test executes."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

TOOL = 4  # an id of sys.monitoring that debuggers, coverage and profilers leave free


class Recorder:
    """The base of the line recorders. On its own it records nothing."""

    def __init__(self, relative: Callable[[str], str | None]) -> None:
        self._relative = relative
        self._lines: defaultdict[str, set[int]] = defaultdict(set)

    def start(self) -> None:
        self._lines = defaultdict(set)

    def resume(self) -> None:
        """Starts recording a phase of a test, for recorders that save time by pausing between."""

    def pause(self) -> None:
        pass

    def stop(self) -> dict[str, list[int]]:
        lines: defaultdict[str, list[int]] = defaultdict(list)
        for filename, numbers in list(self._lines.items()):
            path = self._relative(filename)
            if path:
                lines[path] += filter(None, list(numbers))
        return lines


class Monitor(Recorder):
    """Records lines from Python 3.12 on. Each reports once in a test, then runs at full speed."""

    def __init__(self, project: str, relative: Callable[[str], str | None]) -> None:
        super().__init__(relative)
        self._monitoring = monitoring = vars(sys)["monitoring"]

        def on_start(code: CodeType, _: int) -> object:
            if code.co_filename.startswith(project):
                monitoring.set_local_events(TOOL, code, monitoring.events.LINE)
            return monitoring.DISABLE

        def on_line(code: CodeType, line: int) -> object:
            self._lines[code.co_filename].add(line)
            return monitoring.DISABLE

        monitoring.use_tool_id(TOOL, "hotloop")
        monitoring.register_callback(TOOL, monitoring.events.PY_START, on_start)
        monitoring.register_callback(TOOL, monitoring.events.LINE, on_line)

    def start(self) -> None:
        super().start()
        self._monitoring.set_events(TOOL, self._monitoring.events.PY_START)
        self._monitoring.restart_events()


class Tracer(Recorder):
    """Records lines before Python 3.12, at a Python call each, and so gives up when over budget."""

    def __init__(
        self, project: str, relative: Callable[[str], str | None], per_test: int, per_run: int
    ) -> None:
        super().__init__(relative)
        self._project = project
        self._per_test = per_test
        self._spare = per_run
        self._left = 0
        self._tracer = self._on_call  # one object, so that we can tell it from another tracer

    def start(self) -> None:
        super().start()
        self._left = min(self._per_test, self._spare)
        self._spare -= self._left

    def resume(self) -> None:
        if self._left > 0 and not sys.gettrace():
            threading.settrace(self._tracer)
            sys.settrace(self._tracer)

    def pause(self) -> None:
        if sys.gettrace() is self._tracer:
            sys.settrace(None)
        threading.settrace(None)

    def stop(self) -> dict[str, list[int]]:
        self._spare += max(self._left, 0)
        self._left = 0
        return super().stop()

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            sys.settrace(None)
        elif frame.f_code.co_filename.startswith(self._project):
            return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> Any:
        self._left -= 1
        if self._left < 0 and sys.gettrace() is self._tracer:
            sys.settrace(None)
        elif event == "line":
            self._lines[frame.f_code.co_filename].add(frame.f_lineno)
        return self._on_line


def recorder(project: str, relative: Callable[[str], str | None], job: dict[str, Any]) -> Recorder:
    if not job["record_lines"]:
        return Recorder(relative)
    if hasattr(sys, "monitoring"):
        return Monitor(project, relative)
    return Tracer(project, relative, job["trace_events_per_test"], job["trace_events"])
