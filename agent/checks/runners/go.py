"""Runs `go test -json`, and reads a result for each test and subtest from its events."""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from agent.checks.runners.runner import CommandRun, Runner, describe, unfinished
from agent.sandbox import CollectionError, CommandReport, Failure, Outcome

OUTCOMES = {"pass": Outcome.PASSED, "fail": Outcome.FAILED, "skip": Outcome.SKIPPED}
_PROGRESS = re.compile(r"\s*(=== (RUN|PAUSE|CONT|NAME)|--- (PASS|FAIL|SKIP):|(PASS|FAIL)$)")
_TEST_FUNCTION = re.compile(r"^func ((?:Test|Example|Fuzz|Benchmark)\w*)\(", re.MULTILINE)


@dataclass(frozen=True)
class Go(Runner):
    arguments: tuple[str, ...]  # after `go test`
    per_test = True

    def line(self, run: CommandRun) -> str:
        names = {test.split("::")[1] if "::" in test else "" for test in run.tests or [""]}
        plain = all(name.isidentifier() for name in names)
        narrow = [f"-run=^({'|'.join(sorted(names))})$"] if plain else []
        return shlex.join(["go", "test", "-json", "-count=1", *narrow, *self.arguments])

    def read(self, run: CommandRun, done: CommandReport) -> None:
        printed: dict[tuple[str, str], list[str]] = defaultdict(list)  # by package and test
        endings: dict[tuple[str, str], dict[str, Any]] = {}  # the last event of each
        shown = []
        for line in run.output.splitlines(keepends=True):
            event = _event(line)
            key = event.get("Package", ""), event.get("Test", "")
            if "Output" not in event:
                endings[key] = event
            elif not _PROGRESS.match(event["Output"]):
                printed[key].append(event["Output"])
            shown.append(event.get("Output", ""))
        run.output = "".join(shown)
        packages = _Packages(run)
        for (package, test), event in endings.items():
            if test:
                path, text = packages.file_of(package, test), "".join(printed[package, test])
                _add(run, done, path, event, text)
        if compiler := "".join(printed["", ""]):  # it speaks outside any package's events
            built = all("FailedBuild" not in event for event in endings.values())
            if not built or re.search(r"\[(build|setup) failed\]", run.output):
                run.errors.append(
                    CollectionError("", describe(_without_titles(compiler), run.paths))
                )


def _event(line: str) -> dict[str, Any]:
    """Parses a line as an event. Before Go 1.24, compiler errors are plain lines among them."""
    try:
        event = json.loads(line)
    except ValueError:
        event = None
    return event if isinstance(event, dict) and "Action" in event else {"Output": line}


def _without_titles(text: str) -> str:
    return re.sub(r"(?m)^# .*\n", "", text)


def _add(run: CommandRun, done: CommandReport, path: str, event: dict[str, Any], text: str) -> None:
    outcome = OUTCOMES.get(event["Action"], Outcome.UNFINISHED)
    failure = None
    if outcome in (Outcome.FAILED, Outcome.UNFINISHED):
        found = describe(text, run.paths, folder=posixpath.dirname(path))
        message = found.message.partition("\n\ngoroutine ")[0]
        if outcome is Outcome.UNFINISHED:
            failure = unfinished(done, Failure(message, found.frames))
        else:
            failure = Failure(message or "The test or one of its subtests failed.", found.frames)
    run.add("::".join([path, *event["Test"].split("/")]), outcome, failure, event.get("Elapsed", 0))


class _Packages:
    """Finds the file that defines a test, which Go's events don't name."""

    def __init__(self, run: CommandRun) -> None:
        self._folders = {}  # by the import path of each module
        self._files = {}  # by folder and test
        for path in sorted(run.paths):
            folder, name = posixpath.split(path)
            if name == "go.mod":
                module = re.search(r'^module\s+"?([^\s"]+)', run.text(path), re.MULTILINE)
                self._folders[module[1] if module else ""] = folder
            elif name.endswith("_test.go"):
                for test in _TEST_FUNCTION.findall(run.text(path)):
                    self._files[folder, test] = path

    def file_of(self, package: str, test: str) -> str:
        """Returns the test's file, or the package's import path if no file defines it."""
        for module, top in self._folders.items():
            if f"{package}/".startswith(f"{module}/"):
                folder = posixpath.join(top, package[len(module) + 1 :]).rstrip("/")
                if path := self._files.get((folder, test.partition("/")[0])):
                    return path
        return package
