"""Edits: the text goes to the model in a code block, and its reply is started inside another."""

import os
import re
from pathlib import PurePosixPath

from inference.request import Edit

MESSAGE = """\
{heading}{opening}{body}
{fence}

{instruction}

Reply with the whole new version in one code block."""
FIRST_VERSION = """\
{instruction}

Reply with the code in one code block."""

LANGUAGES = {
    "py": "python",
    "pyi": "python",
    "js": "javascript",
    "ts": "typescript",
    "md": "markdown",
    "rb": "ruby",
    "rs": "rust",
    "txt": "text",
}
PROSE = ("markdown", "mdx", "rst", "text")  # it may gain a code block, so its fence is longer
SHORTEST_FENCE = 3
_FENCE_LINE = re.compile(r"(`{3,})([^`]*)")
_BLANK_START = re.compile(r"\ufeff?(?:[^\S\n]*\n)*")


class EditFormat:
    """The model sees LF and no margin. What it doesn't see is put back around its reply."""

    def __init__(self, edit: Edit) -> None:
        text = edit.text.replace("\r\n", "\n")
        self.head, self.margin, self.body, self.tail = _split(text)
        longest = max(map(len, re.findall("`+", text)), default=0)
        is_prose = _language(edit.path) in PROSE
        self.fence = "`" * max(SHORTEST_FENCE + is_prose, longest + 1)
        self.opening = f"{self.fence}{_language(edit.path)}\n"
        self.message = (MESSAGE if self.body else FIRST_VERSION).format(
            heading=f"From {edit.path}:\n\n" if edit.path else "",
            opening=self.opening,
            body=self.body,
            fence=self.fence,
            instruction=edit.instruction.strip(),
        )

    def as_reply(self, text: str) -> str:
        """What the model would write for the result to be this text."""
        _, _, body, _ = _split(text.replace("\r\n", "\n"))
        return f"{body}\n{self.fence}"


class CodeBlock:
    """Passes on what the model writes until it closes the block."""

    def __init__(self, form: EditFormat) -> None:
        self._form = form
        self._line = ""  # held while it is blank so far, or could be a fence
        self._line_sent = False
        self._gap = ""  # line breaks and blank lines, held until more text follows them
        self._started = False
        self._inner = 0  # the length of the fence that opened a block inside the text
        self._doubtful = ""  # a fence that is too short, and yet the closing one if nothing follows
        self.ended = False

    def feed(self, text: str) -> str:
        """The text that is now safe to send."""
        sent = ""
        for piece in re.findall(r"\n|[^\n]+", text):
            sent += self._end_line() if piece == "\n" else self._extend_line(piece)
            if self.ended:
                return sent + self._tail()
        return sent

    def flush(self) -> str:
        """What was held back, once the reply has ended by itself."""
        sent = self._end_line()
        if self._doubtful and self._form.body.endswith(self._doubtful.strip()):
            sent += self._doubtful
        return sent + self._tail()

    def _extend_line(self, piece: str) -> str:
        if self._line_sent:
            return piece
        self._line += piece
        if self._line.isspace() or self._line.startswith("`"):
            return ""
        self._line_sent = True
        return self._release()

    def _end_line(self) -> str:
        sent = ""
        if self._line.strip():
            sent = self._end_ticked_line()
        self._gap += self._line + "\n"
        self._line, self._line_sent = "", False
        return sent

    def _end_ticked_line(self) -> str:
        match = _FENCE_LINE.fullmatch(self._line.rstrip())
        if not match:
            return self._release()
        length, bare = len(match[1]), not match[2]
        if bare and length >= len(self._form.fence) and length != self._inner:
            self.ended = True
            return self._doubtful
        if bare and not self._inner:
            sent, self._doubtful, self._inner = self._doubtful, "", length
            self._doubtful = self._release()
            return sent
        self._inner = 0 if bare else self._inner or length
        return self._release()

    def _release(self) -> str:
        before = self._doubtful + self._gap if self._started else self._form.head
        sent = before + self._form.margin + self._line
        self._line = self._gap = self._doubtful = ""
        self._started = True
        return sent

    def _tail(self) -> str:
        return self._form.tail if self._started else ""


def _split(text: str) -> tuple[str, str, str, str]:
    """The blank start, the margin that all lines share, the body without it, and the blank end."""
    if not text.removeprefix("\ufeff").strip():
        return text[:1] if text.startswith("\ufeff") else "", "", "", "\n"
    head = _BLANK_START.match(text)[0]  # type: ignore[index]  # it matches the empty text too
    end = text.find("\n", len(text.rstrip()))
    body, tail = (text[len(head) : end], text[end:]) if end >= 0 else (text[len(head) :], "")
    lines = body.split("\n")
    indents = [line[: len(line) - len(line.lstrip(" \t"))] for line in lines if line.strip()]
    margin = os.path.commonprefix(indents)  # noqa: RUF071 (these are not paths)
    body = "\n".join(line.removeprefix(margin) if line.strip() else line for line in lines)
    return head, margin, body, tail


def _language(path: str) -> str:
    suffix = PurePosixPath(path).suffix.removeprefix(".").lower()
    return LANGUAGES.get(suffix, suffix if suffix.isascii() and suffix.isalnum() else "")
