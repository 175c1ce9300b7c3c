"""Sets a run up, and turns its ending into a result."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NoReturn

from agent import limits
from agent.budget import Budget, Ledger
from agent.checks import endings
from agent.checks.judge import Judge
from agent.errors import AgentError, EndOfRun, PromptTooLong
from agent.events import Event, Result, Turn
from agent.intent import read_task
from agent.journal import Journal
from agent.loop import converse
from agent.models.asking import Model
from agent.models.client import ModelClient
from agent.policy import Permissions
from agent.sandbox import SandboxError
from agent.task import check_length
from agent.tools.repair.search import search
from agent.tools.showing import clip
from agent.tools.work import Work
from agent.workspace.project import Project


def run_agent(
    project: Project,
    client: ModelClient,
    task: str = "",
    *,
    emit: Callable[[Event], None] = lambda _: None,
    budget: Budget = Budget(),  # noqa: B008 (it is frozen)
    cancel: threading.Event | None = None,
    owner: str = "local",
    seed: int = 0,
    permissions: Permissions = Permissions(),  # noqa: B008
    earlier: Sequence[Turn] = (),
) -> Result:
    """Works on the task, or with none, makes the tests pass. It never writes to the project.

    It blocks, and calls `emit` in this thread. Another thread, or a signal handler, may set
    `cancel`. The model's caches are shared among the runs of one `owner`. Without a task, the
    client isn't used until there is something to edit. `earlier` has the turns that it follows.

    It raises `AgentError` for input that can't be used. Every other ending is a `Result`.
    """
    check_length(task := task.strip())
    earlier = [replace(t, task=clip(t.task, limits.EARLIER_TASK_CHARACTERS)) for t in earlier]
    ledger = Ledger(budget, cancel or threading.Event())
    journal = Journal(emit, ledger)
    model = Model(client, ledger, journal, owner, seed)
    try:
        sandbox = project.open_sandbox()
    except SandboxError as error:
        if error.code != "sandbox_off":
            raise AgentError(str(error)) from None
        return _with_figures(Result("error", str(error)), ledger)
    work = Work(project, Judge(project, sandbox, ledger), model, journal, ledger, earlier)
    with closing(sandbox):
        try:
            work.task = read_task(task, earlier, permissions, project.version, model, journal)
            _do(work)
        except EndOfRun as end:
            return _with_figures(endings.result(work, end), ledger)
        except (SandboxError, PromptTooLong) as error:
            message = error.cause if isinstance(error, PromptTooLong) else str(error)
            return _with_figures(endings.result(work, EndOfRun("error", message)), ledger)


def _do(work: Work) -> NoReturn:
    if work.task.kind != "question":
        work.inspect()
    if work.task.kind == "failing_tests":
        endings.check_something_fails(work)
        if work.project.runner.is_pytest:  # the search needs the lines that each test runs
            search(work)
            raise endings.success(work)
    converse(work)


def _with_figures(result: Result, ledger: Ledger) -> Result:
    return replace(
        result,
        attempts=ledger.attempts,
        test_runs=ledger.test_runs,
        tokens=ledger.tokens,
        tokens_per_second=ledger.tokens_per_second,
        seconds=round(ledger.seconds, 3),
    )
