"""Runs JavaScript tests, with a result for each test from node:test, Jest, Vitest and Mocha."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from agent.checks.runners.runner import CommandRun, Runner, describe
from agent.sandbox import CollectionError, CommandReport, Outcome
from agent.sandbox.environment import REPORTERS

FRAMEWORKS = ("jest", "mocha", "react-scripts", "vitest")
SCRIPT_DEPTH = 5  # of scripts that call each other

_FRAMEWORK = re.compile(rf"(?:^|[\s/])_?({'|'.join(FRAMEWORKS)})(?:\.[cm]?js)?(?:\s|$)")
_SCRIPT = re.compile(r"\b(?:p?npm|yarn) (?:-\S+ )*(?:run(?:-script)? (?:-\S+ )*)?([\w:.-]+)")
_NODE_TEST = re.compile(r"\b(node|tsx)\b[^&|;]* --test(\s|$)")
_NO_TESTS = re.compile(r"(?m)^(\S+ tests 0|0 passed, 0 failed, 0 skipped)$")
_UNPARSED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def npm_scripts(manifest: str) -> dict[str, str]:
    """Returns the scripts in the text of a package.json."""
    return _section(manifest, "scripts")


def javascript_runner(command: str, manifest: str) -> Runner | None:
    """Returns a runner with results for each test, if the command leads to a known framework."""
    scripts = list(_reached(command, npm_scripts(manifest), SCRIPT_DEPTH))
    reached = " ; ".join(scripts)
    options = []
    installed = _section(manifest, "devDependencies").keys() & FRAMEWORKS
    if _FRAMEWORK.search(reached) or (installed and scripts[1:]):
        options.append(
            f"--require={json.dumps(str(REPORTERS / 'frameworks.cjs'), ensure_ascii=False)}"
        )
    if _NODE_TEST.search(reached):
        options += _node_reporters(reached)
    return JavaScript(command, " ".join(options), "NODE_OPTIONS" in reached) if options else None


def _section(manifest: str, name: str) -> dict[str, str]:
    try:
        return {
            key: text for key, text in json.loads(manifest)[name].items() if isinstance(text, str)
        }
    except _UNPARSED:
        return {}


def _reached(command: str, scripts: Mapping[str, str], depth: int) -> Iterator[str]:
    """Yields the command, and each script that it calls."""
    yield command
    for name in _SCRIPT.findall(command) if depth else ():
        if script := scripts.get("test" if name == "t" else name):
            yield from _reached(script, scripts, depth - 1)


def _node_reporters(reached: str) -> list[str]:
    """Returns the options that add our reporter. Node wants a destination for each, in order."""
    to_output = "--test-reporter-destination=stdout"
    options = [f"--test-reporter={(REPORTERS / 'node.mjs').as_uri()}", to_output]
    if not re.search(r"--test-reporter[= ]", reached):
        return [*options, "--test-reporter=spec", to_output]
    return options if "--test-reporter-destination" in reached else [*options, to_output]


@dataclass(frozen=True)
class JavaScript(Runner):
    node_options: str  # that make the frameworks report
    sets_options: bool  # whether a script replaces NODE_OPTIONS
    per_test = True

    def line(self, run: CommandRun) -> str:
        ours = f'export NODE_OPTIONS="$NODE_OPTIONS "{shlex.quote(self.node_options)}'
        if not self.sets_options:
            return f"{ours}\n{self.name}"
        # A `node` in front of the real one puts our options back.
        present = f"*{shlex.quote(self.node_options)}*"
        script = f'#!/bin/sh\ncase "$NODE_OPTIONS" in {present}) ;; *) {ours};; esac\n'
        script += 'exec "$HOTLOOP_NODE" "$@"'
        return (
            'export HOTLOOP_NODE="$(command -v node)" PATH="$TMPDIR/.bin:$PATH"\n'
            f'mkdir "$TMPDIR/.bin"; echo {shlex.quote(script)} > "$TMPDIR/.bin/node"\n'
            f'chmod +x "$TMPDIR/.bin/node"\n{self.name}'
        )

    def read(self, run: CommandRun, done: CommandReport) -> None:
        for test in _tests_in(done.runner_report):
            with suppress(*_UNPARSED):
                _add(run, test)
        if not done.runner_report and done.exit_code == 0 and not _NO_TESTS.search(run.output):
            super().read(run, done)  # the command did not start a framework after all


def _tests_in(report: str) -> Iterator[dict[str, Any]]:
    """Yields each test's record, from Hotloop's reporters or from the JSON of Jest and Vitest."""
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


def _add(run: CommandRun, test: dict[str, Any]) -> None:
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
