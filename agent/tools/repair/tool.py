"""The `repair` tool."""

from agent import limits
from agent.errors import AgentError
from agent.tools import showing
from agent.tools.repair.search import SearchFailed, search
from agent.tools.work import Work


def repair(work: Work) -> str:
    """Try many small changes to the code until the failing tests pass."""
    if work.task.policy.read_only or not work.project.runner.is_pytest:
        raise AgentError("`repair` works only on a change, and with pytest. Use `edit`.")
    work.journal.step("revise", "Searching for a change that makes the failing tests pass.")
    before = work.version
    try:
        search(work, limits.REPAIR_TRIES)
    except SearchFailed as failure:
        work.best = None
        if work.version is before:
            raise AgentError(str(failure)) from None
    return showing.after_change(work, before, "")
