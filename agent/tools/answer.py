"""The `answer` tool, which ends a run once the tests and the model's review accept the change."""

from pydantic import BaseModel, Field

from agent import limits, prompts
from agent.checks import endings
from agent.errors import AgentError, EndOfRun
from agent.state import RunState
from agent.task import words_of
from agent.tools import render
from inference.request import Message


class Part(BaseModel, extra="forbid"):
    asked: str = Field(json_schema_extra={"maxLength": limits.FAILURE_CHARACTERS})
    done: bool


class Review(BaseModel, extra="forbid"):
    parts: list[Part] = Field(min_length=1, json_schema_extra={"maxItems": limits.REVIEW_PARTS})


def answer(state: RunState, text: str) -> str:
    """End your turn, with the answer to a question or a short account of the change."""
    if state.task.kind == "question":
        if not text.strip():
            raise AgentError("The answer is empty.")
        state.events.step("review", "Answered.")
        raise EndOfRun("answered", text.strip())
    state.events.step("revise", f"The model says: {text.strip()}")
    if state.objection:  # and nothing has changed since
        raise EndOfRun("incomplete", state.objection)
    parts = 1
    if not (objection := endings.unfinished_work(state)) and state.task.kind != "failing_tests":
        parts, objection = _review(state)
    if not objection:
        raise endings.success(state, parts)
    if state.objections == limits.OBJECTIONS:
        raise EndOfRun("incomplete", objection)
    state.objection, state.objections = objection, state.objections + 1
    raise AgentError(objection)


def _review(state: RunState) -> tuple[int, str]:
    """Asks the model, in a new chat, whether the diff does each part of the task.

    Returns the number of parts, and a sentence naming those not done. A part that shares no word
    with the task is the model's invention, and blocks nothing. If all are such, the number is 0.
    """
    diff = render.diff(state.version, limits.REVIEW_CHARACTERS)
    earlier = [turn.task for turn in state.earlier[-1:]]
    task = prompts.render("follow_up", earlier=earlier, task=state.task.text)
    question = Message("user", prompts.render("review", task=task, diff=diff))
    listed = state.model.ask_json([question], Review, "a review of the change").parts
    words = words_of(task)
    distinct = {(part.asked, part.done): part for part in listed}.values()
    parts = [part for part in distinct if not words or words & words_of(part.asked)]
    missing = [part.asked.strip().removesuffix(".") for part in parts if not part.done]
    details = [f"{'Done' if part.done else 'Not done'}: {part.asked}" for part in parts]
    state.events.step("review", "Compared the change with the task.", details, ok=not missing)
    count = len({part.asked for part in listed}) if parts else 0
    return count, f"Not done: {'; '.join(missing)}." if missing else ""
