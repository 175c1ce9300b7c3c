"""Fits a reply into a file of any language. Models often leave out what they didn't change."""

import ast
import textwrap
from collections.abc import Collection

from agent import syntax
from agent.edits import splice
from agent.edits.imports import without_imports
from agent.errors import RejectedReply
from agent.task import Task
from agent.workspace.code.definitions import Definition, definitions
from agent.workspace.source import compare, split_lines
from agent.workspace.version import Version, is_test

_COMMENT = ("#", "//")
_LOST_END_LINES = 3


def rewritten(path: str, text: str, reply: str, task: Task) -> str:
    """Returns a reply for the whole file, with what it lost unasked put back."""
    known = {found.name for found in definitions(path, text)}
    lost = known - {found.name for found in definitions(path, reply)}
    if not all(map(task.allows_losing, lost)):
        return definitions_of(path, text, reply, known)
    old, new = split_lines(text), split_lines(reply if reply.endswith("\n") else f"{reply}\n")
    old[-1] = f"{old[-1].removesuffix(chr(10))}\n"
    lines: list[str] = []
    for tag, start, end, first, last in compare(old, new):
        was, now = old[start:end], new[first:last]
        code = [line for line in was if line.strip() and not line.lstrip().startswith(_COMMENT)]
        is_dropped = tag == "delete" and not task.may_remove
        if is_dropped and end == len(old) and len(code) >= _LOST_END_LINES:
            raise RejectedReply("drops the end of the file")
        only_spacing = not "".join([*was, *now]).strip() and (tag == "replace" or not lost)
        lost_comment = is_dropped and not code
        lines += was if (only_spacing and task.kind != "chore") or lost_comment else now
    return "".join(lines) if text.endswith("\n") else "".join(lines).removesuffix("\n")


def with_module_docstring(old: str, new: str) -> str:
    """Returns Python's new text with the old one's docstring, which models take for a heading."""
    before, after = syntax.tree_of(old), syntax.tree_of(new)
    if not (before and after and ast.get_docstring(before)) or ast.get_docstring(after):
        return new
    lines, end = split_lines(old), syntax.last_line(before.body[0])
    while end < len(lines) and not lines[end].strip():
        end += 1
    above = "".join(lines[: before.body[0].lineno - 1])  # such as a licence
    return "".join(lines[:end]) + new.removeprefix(above).lstrip("\n")


def add(path: str, text: str, reply: str) -> str:
    """Returns the text with what is new in a reply that was to hold only an addition."""
    if text.strip() in reply:  # it wrote all of the file after all
        return reply
    written = definitions(path, reply)
    if path.endswith(".py") or any(found.kind != "constant" for found in written):
        return definitions_of(path, text, reply, ())
    addition = without_imports(reply).strip("\n")
    return f"{text.rstrip()}\n\n{addition}\n" if addition.strip() not in text else text


def without_copies(path: str, old: str, new: str, version: Version) -> str:
    """Returns the new text without pasted copies of code that it should import.

    In a test, the same name makes a copy. Elsewhere a copy must have most of the original's lines.
    """
    known = {found.name for found in definitions(path, old)}
    code = [other for other in version.files if other != path and not is_test(other)]
    lines = split_lines(new)
    for found in reversed(definitions(path, new)):
        if found.kind == "constant" or found.name in known or "." in found.name:
            continue
        ours = _lines_of(found, new)
        originals = (
            _lines_of(each, version.text(other))
            for other in code
            if found.name in version.text(other)
            for each in definitions(other, version.text(other))
            if each.name == found.name
        )
        if any(is_test(path) or 2 * len(theirs & ours) > len(theirs) for theirs in originals):
            end = found.lines.stop - 1
            while end < len(lines) and not lines[end].strip():
                end += 1
            del lines[found.lines.start - 1 : end]
    return "".join(lines)


def _lines_of(found: Definition, text: str) -> set[str]:
    lines = split_lines(text)[found.lines.start - 1 : found.lines.stop - 1]
    return {line.strip() for line in lines if line.strip()}


def definitions_of(path: str, text: str, reply: str, replaceable: Collection[str]) -> str:
    """Returns the text with the reply's new definitions, and its rewrites of `replaceable` ones."""
    written, lines = definitions(path, reply), split_lines(reply)
    whole: list[str] = []  # classes that were taken with all their methods
    for found in written:
        present = definitions(path, text)
        old = _namesake(found, present)
        code = textwrap.dedent("".join(lines[found.lines.start - 1 : found.lines.stop - 1]))
        if found.name.partition(".")[0] in whole:
            continue
        if old is None:
            whole.append(found.name)
            text = _insert(path, text, found, code, present)
        elif old.name in replaceable and not _has_members(old, present):
            text = splice.replace_lines(text, old.lines, _in_place_of(code, old, text))
    return text


def _namesake(found: Definition, present: tuple[Definition, ...]) -> Definition | None:
    """Returns the present definition of the same name, even for a method without its class."""
    same = [old for old in present if old.name == found.name]
    methods = [old for old in present if old.name.endswith(f".{found.name}")]
    return same[0] if same else methods[0] if len(methods) == 1 else None


def _has_members(owner: Definition, present: tuple[Definition, ...]) -> bool:
    return any(found.name.startswith(f"{owner.name}.") for found in present)


def _in_place_of(code: str, old: Definition, text: str) -> str:
    """Returns the code at the old definition's indentation, below the comment that it had."""
    lines = split_lines(text)[old.lines.start - 1 : old.lines.stop - 1]
    is_comment = [line.lstrip().startswith((*_COMMENT, "/*", "*")) for line in (*lines, "")]
    comment = [] if code.startswith((*_COMMENT, "/*")) else lines[: is_comment.index(False)]
    return "".join(comment) + textwrap.indent(code, syntax.indentation(lines[0]))


def _insert(
    path: str, text: str, found: Definition, code: str, present: tuple[Definition, ...]
) -> str:
    """Puts a method after its class's last, a constant at the top, and all else at the bottom."""
    owner = found.name.rpartition(".")[0]
    if not owner and "(self" in found.signature:
        owner = next((old.name for old in present if old.kind == "class"), "")
    siblings = [old for old in present if old.name.rpartition(".")[0] == owner]
    lines = split_lines(text)
    if found.kind == "constant" and not owner:
        line = next((old.lines.start for old in siblings if old.kind != "constant"), len(lines) + 1)
    else:
        line = siblings[-1].lines.stop if siblings else len(lines) + 1
    margin = syntax.indentation(lines[siblings[-1].lines.start - 1]) if siblings else ""
    gap = 2 if path.endswith(".py") and not margin else 1
    return splice.insert_definition(text, line, textwrap.indent(code, margin), gap)
