"""Fails an edit whose reply has a comment in place of code, since that code would be lost."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from agent.edits.validate import elision
from inference.events import Delta, Done, Event, Failed
from inference.request import Edit, Request


def with_edit_check(
    request: Request, events: AsyncGenerator[Event, None]
) -> AsyncGenerator[Event, None]:
    """Returns the request's events. An edit that lost code ends in `Failed`, in place of `Done`."""
    return _checked(request.prompt, events) if isinstance(request.prompt, Edit) else events


async def _checked(edit: Edit, events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    pieces = []
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Delta):
                pieces.append(event.text)
            if isinstance(event, Done) and event.finish_reason == "stop":
                failure = _lost_code(edit, "".join(pieces))
                yield replace(failure, worker=event.worker) if failure else event
            else:
                yield event


def _lost_code(edit: Edit, new_text: str) -> Failed | None:
    comment = elision(edit.text, new_text)
    if not comment or comment.lstrip("#/ ").lower() in edit.instruction.lower():
        return None
    if set(map(str.strip, edit.text.split("\n"))) <= {"", *map(str.strip, new_text.split("\n"))}:
        return None
    return Failed(
        "edit_incomplete",
        f"The model left code out, and wrote {comment[:200]!r} in its place. Keep the old text, "
        "and try again with a smaller part of it.",
    )
