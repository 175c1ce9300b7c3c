"""The `answer` tool, which ends a run unless the work is found wanting."""

from agent import limits
from agent.checks import endings
from agent.checks.review import review
from agent.errors import AgentError, EndOfRun
from agent.tools.work import Work


def answer(work: Work, text: str) -> str:
    """End your turn, with the answer to a question or a short account of the change."""
    if work.task.kind == "question":
        if not text.strip():
            raise AgentError("The answer is empty.")
        work.journal.step("review", "Answered.")
        raise EndOfRun("answered", text.strip())
    work.journal.step("revise", f"The model says: {text.strip()}")
    if work.objection:  # and nothing has changed since
        raise EndOfRun("incomplete", work.objection)
    parts = 1
    if not (objection := endings.shortcoming(work)) and work.task.kind != "failing_tests":
        parts, objection = review(work)
    if not objection:
        raise endings.success(work, parts)
    if work.objections == limits.OBJECTIONS:
        raise EndOfRun("incomplete", objection)
    work.objection, work.objections = objection, work.objections + 1
    raise AgentError(objection)
