"""Holds a run's messages. They only grow, so that the model reads only what is new each turn."""

from dataclasses import replace

from agent import limits, prompts
from agent.state import RunState
from agent.task import DEFAULT_TASK
from agent.tools import render
from agent.workspace.relevance import first_files, project_map, related_files
from agent.workspace.source import clip
from inference.request import Message, ToolCall


class Conversation:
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
