"""Writes a test that shows a described bug or feature, before the change is made.

The model's test is as fallible as its change. So the first try never sees it, nor does any try at
a feature. It is left out, with a word to the user, if the change doesn't pass it.
"""

import posixpath
from dataclasses import dataclass

from agent.checks.outcome import Trial
from agent.edits.rewriter import Rewriter
from agent.errors import RejectedReply
from agent.task import words_of
from agent.tools import showing
from agent.tools.work import OwnTest, Work
from agent.workspace.code.definitions import definitions
from agent.workspace.version import is_test

INSTRUCTION = (
    "Add one short test, in the style of the others, that fails today and passes once the task "
    "is done. Don't do the task itself."
)


@dataclass(frozen=True)
class OwnVerdict:
    trial: Trial  # of the change, with the agent's test in it
    passes: bool


def write_own_test(work: Work) -> None:
    if work.task.kind not in ("bug", "feature") or work.concerned or not work.first.outcome.passed:
        return
    if any(is_test(step.path) for step in work.steps):
        return
    subjects = [step.path for step in work.steps if step.tool == "edit"]
    subject = next((path for path in subjects if definitions(path, work.version.text(path))), None)
    if not subject or not (path := test_file_for(work, subject)):
        return
    context = [showing.file(subject, showing.clip(work.version.text(subject)))]
    rewriter = Rewriter(work.model, work.task, work.version, path, INSTRUCTION, context)
    try:
        version = rewriter.rewrite(rewriter.forms(adds_only=True)[0], temperature=0.0)
        if problem := work.problem(version):
            raise RejectedReply(f"isn't allowed. {problem.removesuffix('.')}")
    except RejectedReply as reason:
        work.journal.step("edit", f"The reply for a test of the task {reason}.", ok=False)
        return
    diff = showing.changes(work.version, version)
    work.journal.step("edit", f"Wrote a test of the task in {path}.", diff=diff)
    outcome = work.judge.suite(version, work.first).outcome
    if outcome.failures:
        code = "\n".join(line[1:] for line in diff.splitlines()[2:] if line.startswith("+"))
        evidence = f"this test:\n```\n{code.strip()}\n```\nIt fails: {outcome.failures[0]}"
        work.own_test = OwnTest(path, work.version.text(path), version.text(path), evidence)
    verdict = "fails, as it should" if outcome.failures else "passes already, and is dropped"
    work.journal.step("test", f"That test {verdict}.", outcome.listed(), ok=bool(outcome.failures))


def run_own_test(work: Work, trial: Trial) -> OwnVerdict | None:
    """Runs the agent's test on the trial's version. Returns None if there is no such test."""
    if not (work.own_test and (version := work.own_test.added_to(trial.version))):
        return None
    tested = work.judge.suite(version, work.first)
    ran = len(tested.outcome.passed) > len(trial.outcome.passed) or not work.project.runner.per_test
    passes = ran and not work.harm(tested.outcome)
    summary = f"The agent's own test {'passes' if passes else 'fails'}."
    work.journal.step("test", summary, tested.outcome.listed(), ok=passes)
    return OwnVerdict(tested, passes)


def test_file_for(work: Work, subject: str) -> str | None:
    """Returns the test file that has most to do with a source file, or else a new one's path."""
    stem, _, suffix = subject.rpartition("/")[2].partition(".")
    failing = {failure.path for failure in work.first.outcome.failures}
    tests = [
        path
        for path in work.version.editable
        if is_test(path) and path.endswith(suffix) and path not in failing
        if stem in work.version.text(path) and not work.task.policy.path_problem(path, work.version)
    ]
    nearest = max(tests, key=lambda path: len(words_of(path) & words_of(stem)), default=None)
    return nearest or _first_test_file(work, subject)


def _first_test_file(work: Work, subject: str) -> str | None:
    """Returns a path for a Python module's first tests, beside the others."""
    others = [path for path in work.version.files if is_test(path) and path.endswith(".py")]
    folder = posixpath.dirname(others[0] if others else subject)
    path = posixpath.join(folder, f"test_{posixpath.basename(subject)}")
    return path if subject.endswith(".py") else None
