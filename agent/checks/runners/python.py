"""The runners for pytest, and for unittest's runner or one built on it, such as Django's."""

import json
import shlex
from dataclasses import dataclass, replace
from typing import Any

from agent.checks.runners.runner import CommandRun, Runner, unfinished
from agent.sandbox import CommandReport, Ending, Failure, Outcome, Sandbox, TestReport
from agent.sandbox.environment import REPORTERS
from agent.sandbox.limits import MESSAGE_CHARACTERS, TRACEBACK_FRAMES
from agent.sandbox.process import Exit
from agent.sandbox.results import Results
from agent.sandbox.snapshot import Changes


@dataclass(frozen=True)
class Pytest(Runner):
    arguments: tuple[str, ...]
    per_test = True
    is_pytest = True

    def run(self, sandbox: Sandbox, changes: Changes, **options: Any) -> TestReport:
        options["tests"] = options.get("tests") or None
        return sandbox.run_tests(changes, arguments=self.arguments, **options)


@dataclass(frozen=True)
class Unittest(Runner):
    arguments: tuple[str, ...]  # of Python: a script or `-m module`, and what follows it
    per_test = True

    def line(self, run: CommandRun) -> str:
        settings = {
            "tests": run.tests,
            "message_characters": MESSAGE_CHARACTERS,
            "traceback_frames": TRACEBACK_FRAMES,
        }
        script = str(REPORTERS / "unittest_main.py")
        return shlex.join([str(run.sandbox.python), script, json.dumps(settings), *self.arguments])

    def read(self, run: CommandRun, done: CommandReport) -> None:
        events = Results("", None)
        events.feed(done.runner_report.encode())
        cut_short = None if done.ending is Ending.FINISHED else done.ending
        report = events.report(Exit(done.exit_code or 0, cut_short), run.sandbox.limits, "", 0.0)
        run.results.update(report.results)
        run.errors.extend(report.collection_errors)
        if (test := report.ended_in) in run.results:
            failure = unfinished(done, Failure(""))
            run.results[test] = replace(
                run.results[test], outcome=Outcome.UNFINISHED, failure=failure
            )
