"""Turns each kind of reply into new texts for the file, or raises `RejectedReply`."""

import re
from difflib import SequenceMatcher

from agent import syntax
from agent.edits import checks, splice
from agent.edits.extract import Extract, extract, without_examples
from agent.edits.fragment import Fragment
from agent.errors import RejectedReply
from agent.places.outline import Part
from agent.task import Task
from agent.workspace.source import split_lines

ALIKE = 0.6  # a line this similar to the old one is a new version of it, and not an addition
_CODE_LINE = re.compile(r"\n([ \t]*[^#\s].*)")


def fit_rewrite(path: str, text: str, part: Part, reply: str, task: Task, *, mending: bool) -> str:
    """The model wrote the whole part again. When `mending`, only its code may change."""
    file = syntax.tree_of(text) if path.endswith(".py") else None
    original = part.of(text)
    if file is None:
        checks.check_text(original, reply, task)
        return splice.replace_lines(text, part.lines, reply)
    try:
        new = Fragment(reply)
        if part.kind in ("function", "new"):
            taken = extract(new, part, file, task)
        else:
            taken = Extract(without_examples(new, original) if mending else reply)
        if part.kind == "new":
            checks.check_text("", reply, task)
            text = splice.insert_definition(text, part.lines.start, taken.code)
        else:
            old, code = Fragment(original), taken.code
            if mending or not task.may_remove:
                code = splice.restore_docstrings(old, Fragment(code), also_changed=mending)
            checks.check_text(original, code, task)
            checks.check_code(old, Fragment(code), task)
            text = splice.replace_lines(text, part.lines, code)
    except SyntaxError as error:
        checks.check_text(original, reply, task)  # it may name the cause better
        raise checks.unparsable(error) from None
    text = splice.add_preamble(text, taken.preamble)
    return _parsed(splice.add_preamble(text, splice.forgotten_imports(taken.code, text)))


def has_a_line(reply: str) -> bool:
    match = _CODE_LINE.search(reply)
    return match is not None and match.end() < len(reply)


def fit_line(text: str, part: Part, number: int, reply: str) -> list[str]:
    """The model wrote a line without seeing the old one: it goes in that one's place, or above."""
    match = _CODE_LINE.search(reply)
    outermost = len(part.margin) + (part.kind == "function")
    if not match or len(syntax.indentation(match[1])) < outermost:
        raise RejectedReply("changes nothing")
    line = match[1].rstrip()
    old = split_lines(text)[number - 1] if number in part.lines else ""
    spans = [range(number, number + 1)] if old else []
    if line == old.rstrip():
        raise RejectedReply("changes nothing")
    alike = SequenceMatcher(None, old.strip(), line.strip()).ratio() >= ALIKE
    spans.insert(alike, range(number, number))
    texts = [splice.replace_lines(text, span, line) for span in spans]
    return [new for new in texts if syntax.tree_of(new)] or [_parsed(texts[0])]


def body_of(part: Part) -> range:
    """The lines after a function's docstring."""
    docstring = part.node and syntax.docstring(part.node)
    return range(syntax.last_line(docstring) + 1 if docstring else part.lines.stop, part.lines.stop)


def fit_body(path: str, text: str, part: Part, reply: str, task: Task) -> str:
    head = split_lines(text)[part.lines.start - 1 : body_of(part).start - 1]
    function = "".join(head).rstrip() + reply[: end_of_body(reply, part)]
    return fit_rewrite(path, text, part, function, task, mending=True)


def end_of_body(reply: str, part: Part) -> int | None:
    """Where the reply goes on to what follows the function, if it does."""
    match = re.search(rf"\n[ \t]{{0,{len(part.margin)}}}[^\s)\]}}]", reply)
    return match.start() if match else None


def _parsed(text: str) -> str:
    try:
        if syntax.tree_of(text) is None:
            syntax.parse(text)
    except SyntaxError as error:
        raise checks.unparsable(error) from None
    return text
