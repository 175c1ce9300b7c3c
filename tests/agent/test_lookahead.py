"""A search that writes ahead of its tests ends as one that waits for each."""

import threading

import psutil
import pytest

from agent import Budget, Step, limits, run_agent
from tests.agent.scripted import Run, Scripted, project_of

LINES = 12
BODY = "".join(f"    n += {number}\n" for number in range(1, LINES + 1))
FILES = {
    "total.py": f"def total(n):\n{BODY}    return n\n",
    "test_total.py": "from total import total\n\n\ndef test_total():\n    assert total(0) == 178\n",
}


def adding(amount):
    """A reply that adds to whichever line it is asked for. The test wants 100 more."""
    return lambda request: f"{request.prediction.rstrip()} + {amount}\n"


def search(replies, attempts=40, **options):
    """Also returns how many replies had been asked for as each verdict was sent."""
    model, events, asked = Scripted(completions=replies), [], []

    def emit(event):
        events.append(event)
        if isinstance(event, Step) and event.phase == "test":
            asked.append(len(model.requests) - event.attempt)

    project = project_of(FILES)
    result = run_agent(project, model, emit=emit, budget=Budget(attempts), **options)
    return Run(result, model, events), asked


def story(run):
    return [(event.attempt, getattr(event, "summary", "")) for event in run.events]


@pytest.fixture(autouse=True)
def two_sandboxes(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2 * limits.CORES_PER_SANDBOX))
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def test_the_first_try_that_passes_wins_and_the_steps_keep_their_order(monkeypatch):
    replies = [*map(adding, range(1, 7)), adding(100), adding("50 + 50"), adding("99 + 1")]
    ahead, leads = search(replies)
    monkeypatch.setattr(limits, "FAILURES_BEFORE_LOOKAHEAD", 1000)
    in_turn, no_leads = search(replies)
    assert max(leads) > 0 == max(no_leads)
    assert (ahead.result.status, ahead.result.evidence) == ("passed", "tests")
    assert "+ 100\n" in ahead.result.diff
    assert ahead.result.diff == in_turn.result.diff
    assert story(ahead)[: len(story(in_turn))] == story(in_turn)
    unused = ahead.result.attempts - in_turn.result.attempts
    assert f"not needed: {unused}." in ahead.said("test")


def test_the_last_try_of_the_budget_still_gets_its_verdict():
    done, _ = search([*map(adding, range(1, 8)), adding(100)], attempts=9)
    assert (done.result.status, done.result.attempts) == ("passed", 9)


def test_every_try_is_judged_before_the_budget_ends_the_run():
    done, _ = search(list(map(adding, range(1, 9))), attempts=9)
    assert done.result.status == "failed"
    assert len(done.steps("test")) == sum(step.ok for step in done.steps("edit")) >= 8


def test_a_cancel_stops_the_tests_that_are_under_way():
    cancel = threading.Event()

    def cancelling(request):
        cancel.set()
        return request.prediction

    hanging = adding("__import__('time').sleep(600)")
    done, _ = search([*map(adding, range(1, 6)), hanging, cancelling], cancel=cancel)
    assert done.result.status == "cancelled"
    assert "time" not in done.said("test")
