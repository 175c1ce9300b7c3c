"""Whether there is work to do, whether it is done, and how much a finished run may claim."""

from collections.abc import Iterable

from agent import limits
from agent.errors import EndOfRun
from agent.events import Evidence, Result, Status
from agent.tools.own_test import run_own_test
from agent.tools.work import Work
from agent.workspace.version import is_test


def check_something_fails(work: Work) -> None:
    """Ends a run that is only to make the tests pass, if none fails."""
    outcome = work.first.outcome
    if outcome.failures:
        return
    if not outcome.passed:
        raise EndOfRun("no_tests", "No test ran. Add tests, or say what to do as a task.")
    message = f"{_subject(work)} already pass ({outcome})."
    raise EndOfRun("already_passing", " ".join([message, *_caveats(work)]))


def shortcoming(work: Work) -> str:
    """Returns what is plainly not done, as far as that can be told without a model."""
    if work.steps:
        return f"These steps of the plan are not done: {_some(map(str, work.steps))}."
    if not work.version.differences(work.project.version):
        return "No file has changed."
    outcome = work.test().outcome
    if harm := work.harm(outcome):
        return f"The change makes tests fail: {_some(harm)}."
    mended = outcome.mends(work.first.outcome)
    failing = [test for test in work.concerned if test not in mended]
    named = [t for t in failing if work.task.kind == "failing_tests" or _name(t) in work.task.names]
    if named or (failing and not work.objections):  # the others may be beside the task after all
        return f"These tests still fail: {_some(named or failing)}."
    return ""


def success(work: Work, parts: int = 1) -> EndOfRun:
    """`parts` counts what the task asks for. A test shows one thing, and not the rest.

    It is 0 if the review made no sense.
    """
    trial = work.test()
    mended = [test for test in trial.outcome.mends(work.first.outcome) if test in work.concerned]
    if work.task.kind != "failing_tests":  # a doctest or an inline test may have been edited
        mended = [test for test in mended if not _is_edited(work, test)]
    proof = work.judge.proven(mended, work.first, work.version)
    if work.task.kind == "failing_tests" and not proof and work.judge.flaky:
        return EndOfRun("failed", " ".join(["No edit can be given the credit.", *_caveats(work)]))

    evidence: Evidence = "review"
    said = "They did before too, so they only show that nothing broke."
    if proof and parts == 1:
        evidence, said = "tests", ""
    elif (own := run_own_test(work, trial)) and own.passes:
        trial, evidence = own.trial, "own_test"
        said = "A test that the agent wrote failed before the change, and passes now."
        work.change(trial.version)
    elif trial.outcome.passed != work.first.outcome.passed:
        said = "They don't show that all of the task is done."

    after, caveats = trial.outcome, _caveats(work)
    doubt = "" if evidence == "tests" else _doubt(work, evidence, mended, parts or len(proof))
    status: Status = "unverified"
    if after.still_aside:
        message = f"This is unverified: it breaks no test, but not all pass ({after})."
        said = doubt or (said if work.own_test else "")
    elif not after.passed:
        return EndOfRun(status, "There are no tests, so this is unverified.", evidence)
    elif doubt:
        message, said = f"This is unverified, though the tests pass ({after}).", doubt
    else:
        status, message = "passed", f"{_subject(work)} pass ({after})."
    return EndOfRun(status, " ".join(filter(None, [message, said, *caveats])), evidence)


def result(work: Work, end: EndOfRun) -> Result:
    version = work.version
    if end.status in ("passed", "unverified"):
        if problem := work.problem(version):
            return Result("failed", f"{problem} Nothing was changed.", version.diff())
        changes, deleted = version.changed_texts(), tuple(sorted(version.deleted))
        return Result(
            end.status,
            str(end),
            version.diff(),
            changes,
            evidence=end.evidence,
            deleted=deleted,
            moved=dict(version.moved),
        )
    diff = (work.best.version if work.best else version).diff()
    tested = f" ({work.best.outcome})" if work.best else ""
    note = f" Nothing was changed. The diff is the best try{tested}." if diff else ""
    return Result(end.status, f"{end}{note}", diff)


def _doubt(work: Work, evidence: Evidence, mended: list[str], checked: int) -> str:
    """Returns why passing tests aren't enough. `checked` counts the parts that were looked at."""
    if work.lacks_removal(work.version):
        return "The task asks for something to be removed, and the change only adds."
    if evidence == "own_test":
        return ""
    if work.own_test:
        return (
            "A test that the agent wrote for the task fails, and was left out: either may be wrong."
        )
    if work.task.kind == "bug" and not mended:
        return "No test showed the bug, so none shows that it is gone."
    return "" if checked else "The model couldn't compare the change with the task."


def _subject(work: Work) -> str:
    chosen = work.project.tests
    return f"The tests in {_some(chosen)}, which alone were run," if chosen else "The tests"


def _caveats(work: Work) -> list[str]:
    caveats = []
    if flaky := sorted(work.judge.flaky):
        caveats.append(
            f"These both passed and failed with no change, so are flaky: {_some(flaky)}."
        )
    if not (runner := work.project.runner).per_test:
        caveats.append(f"`{runner.name}` gives only an exit status, and no result for each test.")
    return caveats


def _is_edited(work: Work, test: str) -> bool:
    path = test.partition("::")[0]
    return path in work.version.edited and not is_test(path)


def _name(test: str) -> str:
    return test.partition("[")[0].rpartition("::")[2]


def _some(things: Iterable[str]) -> str:
    listed = [thing.removesuffix(".") for thing in things]
    more = len(listed) - limits.FAILURES_LISTED
    return "; ".join(listed[: limits.FAILURES_LISTED]) + (
        f"; and {more:,} more" if more > 0 else ""
    )
