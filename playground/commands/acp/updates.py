"""Shows a conversation in an editor: steps as tool calls, the plan, and a change to approve."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

from acp import schema

from agent import Event, Result, Step, Writing
from playground.commands.acp.editor import Editor
from playground.commands.chat.change import Change
from playground.commands.fix import wording
from playground.commands.fix.progress import QUICK_PHASES, REPLY_LINES, PartialReply

REFRESH_SECONDS = 0.25  # of a reply that is being written
# An edit is to the agent's copy, so only the change that the user approves is of the kind "edit".
KINDS = {"read": "read", "inspect": "execute", "run": "execute", "test": "execute", "edit": "other"}
_PLANNED = re.compile(r"(?:edit|write|rename|move|delete)(?: (.+?))?: .*", re.DOTALL)

Status = Literal["pending", "in_progress", "completed", "failed"]


class Updates:
    """The `UserInterface` of an editor. One tool call at most is unfinished at a time."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._call = ""  # the id of the unfinished one
        self._reply: PartialReply | None = None
        self._refreshed = 0.0
        self._loading_seconds = 0.0
        self._plan: dict[str, bool] = {}  # whether each step is done

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Leaves no tool call unfinished after the block."""
        try:
            yield
        finally:
            self._finish("failed")

    def working(self) -> AbstractContextManager[None]:
        if self._plan:
            self._set_plan({})
        return nullcontext()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Shows that the model loads, and leaves that time out of the step that it is in."""
        self._tool_call("in_progress", title="Finding the model", kind="other")
        began = time.monotonic()
        yield
        self._loading_seconds = time.monotonic() - began
        self._finish("completed")

    def show(self, event: Event) -> None:
        event = wording.as_draft(event)
        if isinstance(event, Step):
            self._show_step(event)
        else:
            self._show_writing(event)

    def note(self, subject: str, sentence: str) -> None:
        self._editor.update(schema.AgentThoughtChunk(content=_text(f"{sentence}\n\n")))

    def report(self, result: Result) -> None:
        self._finish("failed")
        if self._plan and result.brings_change:
            self._set_plan(dict.fromkeys(self._plan, True))
        trust, totals = wording.trust(result), wording.totals(result)
        best_try = "" if result.brings_change else _fenced(result.diff, "diff")
        parts = (result.message, trust and f"**{trust}**", best_try, totals and f"*{totals}*")
        self.say("\n\n".join(filter(None, parts)))

    def approves(self, question: str, change: Change) -> bool:
        paths = {path: str(self._editor.folder / path) for path in change.paths}
        content: list[Any] = [
            schema.FileEditToolCallContent(
                path=absolute,
                old_text=old.text if (old := change.before[path]) else None,
                new_text=new.text if (new := change.after[path]) else "",
            )
            for path, absolute in paths.items()
        ]
        if removals := _removals(change):  # a diff can't tell those from an emptied file
            content += _content(removals)
        call: dict[str, Any] = {
            "title": _clean(question),
            "kind": "edit" if any(change.after.values()) else "delete",
            "content": content,
            "locations": [schema.ToolCallLocation(path=absolute) for absolute in paths.values()],
        }
        if len(paths) > 1:  # some editors preview only the first
            self.say(f"This is for {len(paths):,} files: {', '.join(f'`{p}`' for p in paths)}.")
        self._tool_call("pending", **call)
        return self._editor.permits(schema.ToolCallUpdate(tool_call_id=self._call, **call))

    def wrote(self, sentence: str) -> None:
        self._finish("completed")
        self.say(sentence)

    def say(self, sentence: str) -> None:
        self._editor.update(schema.AgentMessageChunk(content=_text(f"{sentence}\n\n")))

    def complain(self, sentence: str) -> None:
        self._finish("failed")
        self.say(sentence)

    def _show_writing(self, piece: Writing) -> None:
        if self._reply and self._reply.attempt == piece.attempt:
            self._reply.extend(piece)
        else:
            self._reply = PartialReply(piece.attempt, piece.place, piece.text)
        reply = self._reply
        if time.monotonic() - self._refreshed >= REFRESH_SECONDS:
            self._refreshed = time.monotonic()
            rate = reply.seconds and f" ({wording.speed(reply.later_tokens / reply.seconds)})"
            end = "\n".join(reply.text.rstrip().split("\n")[-REPLY_LINES:])
            title = _clean(f"Writing {reply.place}{rate or ''}")
            self._tool_call(
                "in_progress", title=title, kind="think", content=_content(_fenced(end))
            )

    def _show_step(self, step: Step) -> None:
        title, _, more = step.summary.partition("\n")
        seconds, self._loading_seconds = max(0, step.seconds - self._loading_seconds), 0.0
        if step.tokens or step.phase not in QUICK_PHASES:
            title += f" ({wording.figures(step.tokens, step.tokens_per_second, seconds)})"
        details = "\n".join(filter(None, [more, *step.details]))
        self._tool_call(
            "completed" if step.ok else "failed",
            title=_clean(title),
            kind=KINDS.get(step.phase, "think"),
            content=_content(_fenced(details), _fenced(step.diff, "diff")),
        )
        self._reply = None
        self._follow_plan(step)

    def _follow_plan(self, step: Step) -> None:
        if step.phase == "plan" and step.details and all(map(_PLANNED.fullmatch, step.details)):
            self._set_plan(dict.fromkeys(step.details, False))
        elif step.phase == "edit" and step.ok:
            named = {word.rstrip(".,") for word in step.summary.split()}
            done = [e for e in self._plan if (found := _PLANNED.fullmatch(e)) and found[1] in named]
            if not all(self._plan[entry] for entry in done):
                self._set_plan(self._plan | dict.fromkeys(done, True))

    def _set_plan(self, plan: dict[str, bool]) -> None:
        self._plan = plan
        entries = [
            schema.PlanEntry(
                content=_clean(entry), priority="medium", status="completed" if done else "pending"
            )
            for entry, done in plan.items()
        ]
        self._editor.update(schema.AgentPlanUpdate(entries=entries))

    def _tool_call(self, status: Status, **fields: Any) -> None:
        """Updates the unfinished tool call, or starts one."""
        kind = schema.ToolCallProgress if self._call else schema.ToolCallStart
        call = self._call or uuid.uuid4().hex
        self._call = call if status in ("pending", "in_progress") else ""
        self._editor.update(kind(tool_call_id=call, status=status, **fields))

    def _finish(self, status: Status) -> None:
        if self._call:
            self._tool_call(status)


def _removals(change: Change) -> str:
    moves = {old: new for new, old in change.moved.items()}
    gone = [path for path in change.paths if not change.after[path]]
    return " ".join(f"Moves {p} to {moves[p]}." if p in moves else f"Deletes {p}." for p in gone)


def _fenced(text: str, language: str = "") -> str:
    """Returns the text as a block of Markdown that nothing in it can close, or nothing."""
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text.rstrip()}\n{fence}" if text.strip() else ""


def _content(*texts: str) -> list[schema.ContentToolCallContent]:
    return [schema.ContentToolCallContent(content=_text(text)) for text in texts if text]


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=_clean(text))


def _clean(text: str) -> str:
    """Replaces lone surrogates, which a non-UTF-8 file's diff has, and JSON can't carry."""
    return text.encode(errors="replace").decode()
