"""Sets a run up, and turns its ending into a result."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing

from agent.budget import Budget, Ledger
from agent.edits.editor import Editor
from agent.errors import AgentError, EndOfRun
from agent.events import Event, Result, Status, Turn
from agent.journal import Journal
from agent.judge import Judge, Verdict
from agent.loop import Loop
from agent.models.asking import Model
from agent.models.client import ModelClient
from agent.policy import Permissions
from agent.sandbox import SandboxError
from agent.task import Task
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
    `cancel`. The model's caches are shared among the runs of one `owner`. The client isn't used
    until there is something to edit.

    It raises `AgentError` for input that can't be used. Every other ending is a `Result`.
    """
    wanted = Task(task.strip())
    ledger = Ledger(budget, cancel or threading.Event())
    journal = Journal(emit, ledger)
    try:
        sandbox = project.open_sandbox()
    except SandboxError as error:
        if error.code != "sandbox_off":
            raise AgentError(str(error)) from None
        return _result("error", str(error), None, ledger)
    editor = Editor(Model(client, ledger, owner, seed), wanted, journal)
    loop = Loop(wanted, editor, Judge(project, sandbox, wanted, ledger), journal)
    with closing(sandbox):
        try:
            loop.run(project)
        except EndOfRun as end:
            return _result(end.status, str(end), loop.best, ledger)
        except SandboxError as error:
            return _result("error", str(error), loop.best, ledger)


def _result(status: Status, message: str, best: Verdict | None, ledger: Ledger) -> Result:
    diff, changes = "", {}
    if best:
        version = best.trial.version
        diff = version.diff()
        if status in ("passed", "unverified"):
            changes = version.changed_texts()
        else:
            message += f" Nothing was changed. The diff is the best try ({best.trial.outcome})."
    return Result(
        status,
        message,
        diff,
        changes,
        attempts=ledger.attempts,
        test_runs=ledger.test_runs,
        tokens=ledger.tokens,
        tokens_per_second=ledger.tokens_per_second,
        seconds=round(ledger.seconds, 3),
    )
