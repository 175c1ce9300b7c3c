"""The messages of a run. They only grow, so that each turn reads only what is new."""

from dataclasses import replace

from agent import limits, prompts
from agent.task import DEFAULT_TASK
from agent.tools import showing
from agent.tools.work import Work
from agent.workspace.relevance import first_files, project_map, related_files
from inference.request import Message, ToolCall


class Conversation:
    def __init__(self, work: Work) -> None:
        self._work = work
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
        """Starts again from a summary and the latest call. Returns False if it is too short."""
        latest = self.messages[2:][-2:]
        if len(self.messages) <= 2 + len(latest):  # it was as short as this already
            self._room //= 2
        self._work.seen.clear()
        shortened = [replace(m, content=showing.clip(m.content, self._room)) for m in latest]
        self.messages = [*self._opening(), *shortened]
        return self._room >= limits.LEAST_OPENING_CHARACTERS

    def _opening(self) -> list[Message]:
        work, room = self._work, self._room
        version, ranked = work.version, related_files(work.version, work.task)
        progress = [*self._history[-limits.CALLS_SUMMARISED :], showing.diff(version, room)]
        earlier = [
            replace(turn, message=showing.clip(turn.message, room // 4), diff=diff)
            for number, turn in enumerate(work.earlier[-limits.TURNS_SHOWN :][::-1])
            for diff in [showing.clip(turn.diff, room // 2) if number == 0 else ""]
        ]
        opening = prompts.render(
            "opening",
            guide=showing.clip(version.text("AGENTS.md").strip(), 2 * room),
            map=project_map(version, ranked, room, version.files),
            files=showing.files(
                work, work.scope or first_files(version, work.task, ranked, room), room
            ),
            earlier=earlier[::-1],
            tests=showing.tests(work.first.outcome) if work.first.outcome.failures else "",
            progress=showing.clip("\n".join(progress).strip(), 2 * room),
            reason=work.reason,
            task=work.task.text or DEFAULT_TASK,
        )
        return [Message("system", prompts.render("system")), Message("user", opening)]
