"""Turns the blocks of an editor's prompt into the user's words."""

import re
from pathlib import Path
from urllib.parse import unquote, urlparse

from acp import schema

from playground.commands.chat.conversation import COMMANDS

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
_LINES = re.compile(r"L(\d+)(?:[:-]L?(\d+))?")


def words_of(blocks: list[Block], folder: Path) -> str:
    """Returns a prompt's text, or raises `ValueError` for media.

    A file becomes its path, since the agent reads it for itself.
    """
    texts = [block.text.strip() for block in blocks if isinstance(block, schema.TextContentBlock)]
    if texts and texts[-1] in (f"/{name}" for name in COMMANDS):
        return texts[-1]  # an editor may send a cancelled message again, in front of the next
    words, after_text = "", False
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            piece = block.text
        elif isinstance(block, schema.ResourceContentBlock):
            piece = _name(block.uri, folder)
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            piece = _name(block.resource.uri, folder)
        else:
            raise ValueError(f"Hotloop takes text and files, and no {block.type}.")
        is_text = isinstance(block, schema.TextContentBlock)
        if words[-1:].strip() and piece[:1].strip():
            words += "\n" if is_text and after_text else " "
        words, after_text = words + piece, is_text
    return words


def _name(uri: str, folder: Path) -> str:
    parts = urlparse(uri)
    if parts.scheme not in ("file", ""):
        return uri
    path = Path(unquote(parts.path))
    root = next(filter(path.is_relative_to, (folder, folder.resolve())), None)
    name = (path.relative_to(root) if root else path).as_posix()
    if lines := _LINES.fullmatch(parts.fragment):
        return (
            f"{name} (lines {lines[1]} to {lines[2]})" if lines[2] else f"{name} (line {lines[1]})"
        )
    return name
