"""The loop: ask the model, run its tool, add the result."""

from typing import NoReturn

from agent import limits
from agent.conversation import Conversation
from agent.errors import AgentError, EndOfRun, PromptTooLong, RejectedReply
from agent.models.asking import Question
from agent.scope import find_scope
from agent.tools import DESCRIPTIONS, call_tool
from agent.tools.choices import choices
from agent.tools.mechanical import mechanical_calls
from agent.tools.work import Work
from inference.request import Chat, ToolCall


def converse(work: Work) -> NoReturn:
    """Always ends in `EndOfRun`, which `answer`, a budget or a cancellation raises."""
    conversation = _begin(work)
    made: set[tuple[str, str, str]] = set()
    wasted = in_a_row = 0  # calls that were refused, or that repeat an earlier one
    while in_a_row < limits.WASTED_CALLS:
        strict = in_a_row > 0 or wasted >= limits.WASTED_BEFORE_STRICT
        text, call = "", None
        try:
            text, call = _ask(work, conversation, strict=strict, warm=in_a_row > 1)
            if call is None:
                raise AgentError("That reply called no tool. Call one, or `answer` to end.")
            mark = call.name, call.arguments, work.version.diff()
            if mark in made and call.name != "answer":
                raise AgentError("That call was made before, and nothing has changed since.")
            made.add(mark)
            result, in_a_row = call_tool(work, call), 0
        except AgentError as refusal:
            result, wasted, in_a_row = str(refusal), wasted + 1, in_a_row + 1
            work.journal.step("revise", result.partition("\n")[0], ok=False)
        conversation.add(text, call, f"{result}\n{work.next_step()}".strip())
    raise EndOfRun("incomplete", "The model went round in circles, and was stopped.")


def _begin(work: Work) -> Conversation:
    calls = mechanical_calls(work)
    if not calls and work.task.kind != "question":
        find_scope(work)
    conversation = Conversation(work)
    for call in calls:
        try:
            result, work.has_plan = call_tool(work, call), True
        except AgentError as refusal:
            result = str(refusal)
            work.journal.step("revise", result.partition("\n")[0], ok=False)
        conversation.add("", call, result)
    return conversation


def _ask(
    work: Work, conversation: Conversation, *, strict: bool, warm: bool
) -> tuple[str, ToolCall | None]:
    while True:
        chat = Chat(
            tuple(conversation.messages),
            DESCRIPTIONS,
            tool_choice="required",
            parallel_tool_calls=False,
            narrowed_tools=choices(work, strict=strict),
        )
        temperature = limits.TEMPERATURES[0] if warm else 0.0
        try:
            reply = work.model.ask(Question(chat, limits.CALL_TOKENS), temperature, "the next step")
        except PromptTooLong as error:
            if not conversation.compact():
                advice = "Shorten the task, or give the model a larger --context."
                raise EndOfRun("error", f"{error.cause} {advice}") from None
            work.journal.step("revise", "The conversation was compacted, to fit the context.")
        except RejectedReply as reason:
            raise AgentError(f"The reply {reason}.") from None
        else:
            if reply.cut_off:
                raise AgentError("That reply was too long, and was cut off. Take a smaller step.")
            return reply.text, next(iter(reply.calls), None)
