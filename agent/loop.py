"""The loop: ask the model, run its tool, add the result."""

from typing import NoReturn

from agent import limits
from agent.conversation import Conversation
from agent.errors import AgentError, EndOfRun, PromptTooLong, RejectedReply
from agent.models.client import Query
from agent.scope import find_scope
from agent.state import RunState
from agent.tools import DESCRIPTIONS, call_tool
from agent.tools.choices import choices
from agent.tools.mechanical import mechanical_calls
from inference.request import Chat, ToolCall


def run_loop(state: RunState) -> NoReturn:
    """Calls the model's tools until `answer`, a budget or a cancellation raises `EndOfRun`."""
    conversation = _begin(state)
    made: set[tuple[str, str, str]] = set()
    wasted = in_a_row = 0  # calls that were refused, or that repeat an earlier one
    while in_a_row < limits.WASTED_CALLS:
        strict = in_a_row > 0 or wasted >= limits.WASTED_BEFORE_STRICT
        text, call = "", None
        try:
            text, call = _ask(state, conversation, strict=strict, warm=in_a_row > 1)
            if call is None:
                raise AgentError("That reply called no tool. Call one, or `answer` to end.")
            mark = call.name, call.arguments, state.version.diff()
            if mark in made and call.name != "answer":
                raise AgentError("That call was made before, and nothing has changed since.")
            made.add(mark)
            result, in_a_row = call_tool(state, call), 0
        except AgentError as refusal:
            result, wasted, in_a_row = str(refusal), wasted + 1, in_a_row + 1
            state.events.step("revise", result.partition("\n")[0], ok=False)
        conversation.add(text, call, f"{result}\n{state.next_step()}".strip())
    raise EndOfRun("incomplete", "The model went round in circles, and was stopped.")


def _begin(state: RunState) -> Conversation:
    calls = mechanical_calls(state)
    if not calls and state.task.kind != "question":
        find_scope(state)
    conversation = Conversation(state)
    for call in calls:
        try:
            result, state.has_plan = call_tool(state, call), True
        except AgentError as refusal:
            result = str(refusal)
            state.events.step("revise", result.partition("\n")[0], ok=False)
        conversation.add("", call, result)
    return conversation


def _ask(
    state: RunState, conversation: Conversation, *, strict: bool, warm: bool
) -> tuple[str, ToolCall | None]:
    while True:
        chat = Chat(
            tuple(conversation.messages),
            DESCRIPTIONS,
            tool_choice="required",
            parallel_tool_calls=False,
            narrowed_tools=choices(state, strict=strict),
        )
        temperature = limits.TEMPERATURES[0] if warm else 0.0
        try:
            reply = state.model.ask(Query(chat, limits.CALL_TOKENS), temperature, "the next step")
        except PromptTooLong as error:
            if not conversation.compact():
                advice = "Shorten the task, or give the model a larger --context."
                raise EndOfRun("error", f"{error.cause} {advice}") from None
            state.events.step("revise", "The conversation was compacted, to fit the context.")
        except RejectedReply as reason:
            raise AgentError(f"The reply {reason}.") from None
        else:
            if reply.cut_off:
                raise AgentError("That reply was too long, and was cut off. Take a smaller step.")
            return reply.text, next(iter(reply.calls), None)
