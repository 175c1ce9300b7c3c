"""The loop: ask the model, run its tool, add the result."""

from dataclasses import replace
from typing import NoReturn

from agent import limits, prompts
from agent.errors import AgentError, EndOfRun, PromptTooLong, RejectedReply
from agent.models.client import Query
from agent.scope import find_scope
from agent.state import RunState
from agent.task import DEFAULT_TASK
from agent.tools import DESCRIPTIONS, call_tool, render
from agent.tools.choices import choices
from agent.tools.files import mechanical_calls
from agent.workspace.relevance import first_files, project_map, related_files
from agent.workspace.source import clip
from inference.request import Chat, Message, ToolCall


class Conversation:
    """A run's messages. They only grow, so that the model reads only what is new each turn."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._room = limits.OPENING_CHARACTERS
        self._history: list[str] = []  # a line for each call
        self.messages = self._opening()

    def add(self, text: str, call: ToolCall | None, result: str) -> None:
        """Adds a reply of the model, and the result of its call or a reminder to make one."""
        if call is None:
            self.messages += [Message("assistant", text or "…"), Message("user", result)]
            return
        call = replace(call, id=f"call{len(self._history):05}")
        self.messages += [
            Message("assistant", text, (call,)),
            Message("tool", result, tool_call_id=call.id),
        ]
        line = f"{call.name} {call.arguments} -> {result.partition(chr(10))[0]}"
        self._history.append(line[: limits.FAILURE_CHARACTERS])

    def compact(self) -> bool:
        """Restarts from a summary and the latest call. Returns False if too little room is left."""
        latest = self.messages[2:][-2:]
        if len(self.messages) <= 2 + len(latest):  # it was as short as this already
            self._room //= 2
        self._state.seen.clear()
        shortened = [replace(m, content=clip(m.content, self._room)) for m in latest]
        self.messages = [*self._opening(), *shortened]
        return self._room >= limits.LEAST_OPENING_CHARACTERS

    def _opening(self) -> list[Message]:
        state, room = self._state, self._room
        version, ranked = state.version, related_files(state.version, state.task)
        progress = [*self._history[-limits.CALLS_SUMMARISED :], render.diff(version, room)]
        earlier = [
            replace(turn, message=clip(turn.message, room // 4), diff=diff)
            for number, turn in enumerate(state.earlier[-limits.TURNS_SHOWN :][::-1])
            for diff in [clip(turn.diff, room // 2) if number == 0 else ""]
        ]
        opening = prompts.render(
            "opening",
            guide=clip(version.text("AGENTS.md").strip(), 2 * room),
            map=project_map(version, ranked, room, version.files),
            files=render.files(
                state, state.scope or first_files(version, state.task, ranked, room), room
            ),
            earlier=earlier[::-1],
            tests=render.tests(state.baseline.outcome) if state.baseline.outcome.failures else "",
            progress=clip("\n".join(progress).strip(), 2 * room),
            reason=state.reason,
            task=state.task.text or DEFAULT_TASK,
        )
        return [Message("system", prompts.render("system")), Message("user", opening)]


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
