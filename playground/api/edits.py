"""An edit whose reply stands in for code with a comment would lose that code, so it fails."""

from agent.edits.checks import elision
from inference.events import Failed
from inference.request import Edit


def lost_code(edit: Edit, new_text: str) -> Failed | None:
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
