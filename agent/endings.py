"""Whether there is work to do, and how much a finished run may claim."""

from agent import limits
from agent.errors import EndOfRun
from agent.outcome import Outcome, Trial
from agent.places.named import off_limits
from agent.places.outline import Place, locate
from agent.places.steps import task_steps, untouched
from agent.sandbox import Ending
from agent.task import Task
from agent.tries import Plan


def starting_point(first: Trial, task: Task) -> Trial:
    """Raises `EndOfRun` if there is nothing to do. Failures beside the task are set aside."""
    if first.outcome.failures:
        if not _are_beside_the_task(first, task):
            return first
        failing = frozenset(failure.test for failure in first.outcome.failures)
        first = Trial(first.version, Outcome(first.outcome.report, failing))
    if task.only_asks_for_a_pass and first.outcome.passed:
        raise EndOfRun("already_passing", f"The tests already pass ({first.outcome}).")
    if task.only_asks_for_a_pass:
        raise EndOfRun("no_tests", "No test ran. Add tests, or say what to do as a task.")
    if path := off_limits(first.version, task):
        raise EndOfRun(
            "failed",
            f"The agent doesn't edit {path}. It leaves alone the files that set up the tests, "
            "and those that are ignored, linked, binary or large.",
        )
    return first


def check_plan(plan: Plan) -> None:
    if not plan.places:
        clues = "The failures point" if plan.mending else "The task points"
        advice = "Name the file or the function in the task."
        raise EndOfRun("failed", f"{clues} to no code that may be edited. {advice}")
    if len(plan.places) > limits.TASK_STEPS:
        raise EndOfRun(
            "failed",
            f"The task touches {len(plan.places):,} places, and the limit is {limits.TASK_STEPS}. "
            "Split it.",
        )


def success(first: Trial, last: Trial, task: Task) -> EndOfRun:
    before, after = first.outcome, last.outcome
    named = [place for place in task_steps(first.version, task) if not place.guessed]
    left = untouched(named, first.version, last.version) if not task.only_asks_for_a_pass else []
    caveat = f" Left as it was: {', '.join(map(str, left))}." if left else ""
    if after.set_aside - after.passed:
        message = f"This is unverified: it breaks no test, but not all pass ({after})."
        return EndOfRun("unverified", message + caveat)
    if not after.passed:
        return EndOfRun("unverified", f"There are no tests, so this is unverified.{caveat}")
    if before.passed == after.passed:
        caveat = f" They did before too, so they only show that nothing broke.{caveat}"
    return EndOfRun("passed", f"The tests pass ({after}).{caveat}")


def _are_beside_the_task(first: Trial, task: Task) -> bool:
    """The task asks for something else, in places that the failing tests don't touch."""
    report = first.outcome.report
    if task.is_about_failures or task.only_asks_for_a_pass or report is None:
        return False
    if report.collection_errors or report.ending is not Ending.FINISHED:
        return False
    steps = task_steps(first.version, task)
    return bool(steps) and not any(step.guessed or _is_involved(step, first) for step in steps)


def _is_involved(place: Place, first: Trial) -> bool:
    failures = first.outcome.failures
    if any(place.path == failure.path for failure in failures):
        return True
    if place.kind == "new":
        name = place.short_name or place.path.rpartition("/")[2].removesuffix(".py")
        return any(name in failure.message for failure in failures)
    part = locate(place, first.version.text(place.path))
    executed = first.outcome.suspicion.get(place.path, {})
    return part is None or part.kind != "function" or any(line in executed for line in part.lines)
