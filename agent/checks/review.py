"""Asks the model, afresh, whether the diff does each part of the task."""

from pydantic import BaseModel, ConfigDict, Field

from agent import limits, prompts
from agent.task import words_of
from agent.tools import showing
from agent.tools.work import Work
from inference.request import Message


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    asked: str = Field(json_schema_extra={"maxLength": limits.FAILURE_CHARACTERS})
    done: bool


class Review(BaseModel):
    model_config = ConfigDict(extra="forbid")

    parts: list[Part] = Field(min_length=1, json_schema_extra={"maxItems": limits.REVIEW_PARTS})


def review(work: Work) -> tuple[int, str]:
    """Returns how many parts the task has, and a sentence that names those that are not done.

    A part that shares no word with the task is the model's invention. It holds nothing up, and if
    all are such, the count is 0.
    """
    diff = showing.diff(work.version, limits.REVIEW_CHARACTERS)
    earlier = [turn.task for turn in work.earlier[-1:]]
    task = prompts.render("follow_up", earlier=earlier, task=work.task.text)
    question = Message("user", prompts.render("review", task=task, diff=diff))
    listed = work.model.ask_json([question], Review, "a review of the change").parts
    words = words_of(task)
    distinct = {(part.asked, part.done): part for part in listed}.values()
    parts = [part for part in distinct if not words or words & words_of(part.asked)]
    missing = [part.asked.strip().removesuffix(".") for part in parts if not part.done]
    details = [f"{'Done' if part.done else 'Not done'}: {part.asked}" for part in parts]
    work.journal.step("review", "Compared the change with the task.", details, ok=not missing)
    count = len({part.asked for part in listed}) if parts else 0
    return count, f"Not done: {'; '.join(missing)}." if missing else ""
