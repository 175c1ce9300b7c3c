"""Runs JavaScript tests, with a result for each test from node:test, Jest, Vitest and Mocha."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from agent.checks.runners.command import Command, Run
from agent.checks.runners.failures import describe
from agent.sandbox import CollectionError, CommandReport, Outcome
from agent.sandbox.environment import REPORTERS

_JEST = '--json --outputFile="$HOTLOOP_REPORT"'
# What each framework takes at the end of its command line, to write its results to the report.
OPTIONS = {
    "jest": _JEST,
    "react-scripts": f"--watchAll=false {_JEST}",
    "vitest": '--reporter=default --reporter=json --outputFile.json="$HOTLOOP_REPORT"',
    "mocha": f"--reporter {shlex.quote(str(REPORTERS / 'mocha.cjs'))}",
}
_FRAMEWORK = re.compile(rf"(?:^|[\s/])_?({'|'.join(OPTIONS)})(?:\.m?js)?(?:\s|$)")
_SCRIPT = re.compile(r"\bnpm (?:-\S+ )*(?:run(?:-script)? (?:-\S+ )*([\w:.-]+)|(t|test)\b)")
_NODE_TEST = re.compile(r"\b(node|tsx)\b[^&|;]* --test(\s|$)")
_UNPARSED = (ValueError, LookupError, TypeError, AttributeError)
SCRIPT_DEPTH = 5  # of scripts that call each other


def javascript_runner(command: str, scripts: Mapping[str, str]) -> Command | None:
    """Returns a runner with results for each test, if the command leads to a known framework."""
    last, dashes = command, ""
    for _ in range(SCRIPT_DEPTH):
        last = re.split(r"&&|;", last)[-1].strip()
        called = _SCRIPT.search(last)
        if not called or "|" in last:
            break
        dashes += "" if " -- " in last else " --"
        last = scripts.get(called[1] or "test", "")
    reached = " ; ".join(_reached(command, scripts, SCRIPT_DEPTH))
    framework = _FRAMEWORK.search(last)
    # A framework that runs twice would report only its last run.
    if framework and not re.search(r"[|>#]", last) and len(_FRAMEWORK.findall(reached)) == 1:
        return JavaScript(command, f"{command}{dashes} {OPTIONS[framework[1]]}")
    if _NODE_TEST.search(reached) and not _FRAMEWORK.search(reached):
        return JavaScript(command, f"{_node_reporters(reached)}\n{command}")
    return None


def _reached(command: str, scripts: Mapping[str, str], depth: int) -> Iterator[str]:
    yield command
    for called in _SCRIPT.finditer(command) if depth else ():
        yield from _reached(scripts.get(called[1] or "test", ""), scripts, depth - 1)


def _node_reporters(reached: str) -> str:
    """Returns a line that adds our reporter. Node wants a destination for each one, in order."""
    to_output = "--test-reporter-destination=stdout"
    options = f"--test-reporter={(REPORTERS / 'node.mjs').as_uri()} {to_output}"
    if not re.search(r"--test-reporter[= ]", reached):
        options += f" --test-reporter=spec {to_output}"
    elif "--test-reporter-destination" not in reached:
        options += f" {to_output}"
    return f'export NODE_OPTIONS="$NODE_OPTIONS {options}"'


@dataclass(frozen=True)
class JavaScript(Command):
    reporting_line: str
    per_test = True

    def line(self, run: Run) -> str:
        return self.reporting_line

    def read(self, run: Run, done: CommandReport) -> None:
        for test in _tests_in(done.runner_report):
            with suppress(*_UNPARSED):
                _add(run, test)


def _tests_in(report: str) -> Iterator[dict[str, Any]]:
    """Yields each line of our own reporters, or the same from the JSON of Jest and Vitest."""
    for line in report.split("\n"):
        with suppress(*_UNPARSED):
            fields = json.loads(line)
            yield from _jest_tests(fields) if "testResults" in fields else [fields]


def _jest_tests(report: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for file in report["testResults"]:
        tests = file["assertionResults"]
        for test in tests:
            yield {
                "file": file["name"],
                "titles": [*filter(None, test["ancestorTitles"]), test["title"]],
                "outcome": test["status"] if test["status"] in ("passed", "failed") else "skipped",
                "milliseconds": test.get("duration"),
                "error": "\n".join(test.get("failureMessages") or ()),
            }
        if file["status"] == "failed" and all(test["status"] != "failed" for test in tests):
            message = file["message"].replace("● Test suite failed to run", "")
            yield {"file": file["name"], "titles": [], "error": message or "A hook failed."}


def _add(run: Run, test: dict[str, Any]) -> None:
    file = test.get("file") or ""
    path = file if file in run.paths else unquote(file)
    if test.get("suite") or "outcome" not in test:  # a hook failed, or the file did not load
        run.errors.append(CollectionError(path, describe(test["error"], run.paths)))
        return
    outcome = Outcome(test["outcome"])
    failure = describe(test["error"], run.paths) if outcome is Outcome.FAILED else None
    run.add(
        "::".join([path, *test["titles"]]), outcome, failure, (test.get("milliseconds") or 0) / 1000
    )
