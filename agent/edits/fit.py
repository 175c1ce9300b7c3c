"""Turns each kind of reply into new texts for the file, or raises `RejectedReply`.

Small models wrap the code that was asked for in more: the class around a method, copies of its
neighbours, example calls.
"""

import ast
import re
import sys
from dataclasses import dataclass

from rapidfuzz.distance import Indel

from agent import limits, syntax
from agent.edits import splice, validate, words
from agent.edits.imports import import_modules
from agent.edits.outline import Part
from agent.errors import RejectedReply
from agent.syntax import Fragment, bound_names, used_names
from agent.task import Task
from agent.workspace.source import split_lines

_CODE_LINE = re.compile(r"\n([ \t]*[^#\s].*)")


def fit_rewrite(path: str, text: str, part: Part, reply: str, task: Task) -> str:
    """Returns the file's text with a rewrite of the whole part. Docstrings stay as they were."""
    file = syntax.tree_of(text) if path.endswith(".py") else None
    original = part.of(text)
    if file is None:
        validate.check_text(original, reply, task)
        return splice.replace_lines(text, part.lines, reply)
    reply = reply[: end_of_answer(reply, part, task)]
    try:
        new = Fragment(reply)
        if part.kind in ("function", "new"):
            taken = extract(new, part, path, file, task)
        else:
            taken = Extract(without_examples(new, original))
        if part.kind == "new":
            validate.check_text("", reply, task)
            text = splice.insert_definition(text, part.lines.start, taken.code)
        else:
            old = Fragment(original)
            code = splice.restore_docstrings(old, Fragment(taken.code), also_changed=True)
            validate.check_text(original, code, task)
            validate.check_code(old, Fragment(code), task)
            text = splice.replace_lines(text, part.lines, code)
    except SyntaxError as error:
        validate.check_text(original, reply, task)  # it may name the cause better
        raise validate.unparsable(error) from None
    text = import_modules(taken.code, splice.add_preamble(text, taken.preamble))
    # A function that parses alone also does in its old place, and a long file is slow to parse.
    return text if part.kind == "function" else _parsed(text)


def old_line(text: str, part: Part, number: int) -> str:
    """Returns line `number` of the file, or an empty string for the line after the part."""
    return split_lines(text)[number - 1].rstrip() if number in part.lines else ""


def new_line(reply: str, old: str) -> tuple[str, bool]:
    """Returns the reply's first line of code, and whether that line is complete.

    A line that opens a block or a bracket, where the old one didn't, comes with all that it opens.
    """
    match = _CODE_LINE.search(reply)
    if not match:
        return "", False
    if _opens(match[1]) and not _opens(old):
        end = _end_of_block(reply[match.end() :], syntax.indentation(match[1]))
        return (match[1] + reply[match.end() :][:end]).rstrip(), end is not None
    return match[1].rstrip(), match.end() < len(reply)


def fit_line(text: str, part: Part, number: int, reply: str, given: str = "") -> list[str]:
    """Returns the file's texts with a newly written line replacing the old one, whole or in part.

    Unless the new line goes on from the old one's `given` start, it is also tried above the old.
    """
    old = old_line(text, part, number)
    line, _ = new_line(given + reply, old)
    outermost = len(part.margin) + (part.kind == "function")
    if line in ("", old) or len(syntax.indentation(line)) < outermost:
        raise RejectedReply("changes nothing")
    at = number - part.lines.start + 1
    lines = [line, *words.partly_changed(old, line)] if old else []
    ways = [(range(at, at + 1), new) for new in lines]
    if not given:
        alike = Indel.normalized_similarity(old.strip(), line.strip()) >= limits.ALIKE
        ways.insert(len(ways) * alike, (range(at, at), line))

    original, texts, reasons = part.of(text), [], []
    for code in (splice.replace_lines(original, span, new) for span, new in ways):
        try:
            validate.check_code(Fragment(original), Fragment(code), Task())
            texts.append(import_modules(line, splice.replace_lines(text, part.lines, code)))
        except SyntaxError as error:
            reasons.append(validate.unparsable(error))
        except RejectedReply as reason:
            reasons.append(reason)
    if not texts:
        raise reasons[0]
    return texts


def body_of(part: Part) -> range:
    """Returns the numbers of the lines after a function's docstring."""
    docstring = part.node and syntax.docstring(part.node)
    return range(syntax.last_line(docstring) + 1 if docstring else part.lines.stop, part.lines.stop)


def fit_body(path: str, text: str, part: Part, reply: str, task: Task) -> str:
    head = split_lines(text)[part.lines.start - 1 : body_of(part).start - 1]
    function = "".join(head).rstrip() + reply[: end_of_body(reply, part)]
    return fit_rewrite(path, text, part, function, task)


def end_of_body(reply: str, part: Part) -> int | None:
    """Returns where the reply goes on past the function's end, or None if it doesn't."""
    return _end_of_block(reply, part.margin)


def _end_of_block(text: str, margin: str) -> int | None:
    match = re.search(rf"\n[ \t]{{0,{len(margin)}}}[^\s)\]}}]", text)
    return match.start() if match else None


def _opens(line: str) -> bool:
    return line.partition("  #")[0].rstrip().endswith((":", "(", "[", "{"))


def _parsed(text: str) -> str:
    try:
        if syntax.tree_of(text) is None:
            syntax.parse(text)
    except SyntaxError as error:
        raise validate.unparsable(error) from None
    return text


@dataclass(frozen=True)
class Extract:
    code: str  # takes the part's place
    preamble: tuple[str, ...] = ()  # statements that it needs at the top of the file


def extract(reply: Fragment, part: Part, path: str, file: ast.Module, task: Task) -> Extract:
    """Returns the part's new definition, with any code that it uses and only the reply has."""
    owner = part.name.rpartition(".")[0].rpartition(".")[2]
    statements = [inner for node in reply.body for inner in _unwrapped(node, owner)]
    statements = [node for node in statements if not _imports_from(node, path)]
    known = {name for node in file.body for name in bound_names(node)}
    known |= {n for node in file.body for i in _unwrapped(node, owner) for n in bound_names(i)}
    fresh = [node for node in statements if bound_names(node) - known]

    kept = _asked_for(statements, fresh, part, task)
    for node in kept:  # it grows, so what a helper uses is found too
        used = used_names(node)
        kept += [other for other in fresh if other not in kept and bound_names(other) & used]
    kept.sort(key=statements.index)

    beside = [node for node in kept if _belongs_beside(node, part)]
    separator = "\n" if part.margin else "\n\n"
    return Extract(
        separator.join(reply.source(node, part.margin) for node in beside),
        tuple(reply.source(node) for node in kept if node not in beside),
    )


def end_of_answer(reply: str, part: Part, task: Task) -> int | None:
    """Returns where the reply turns from the finished definition to code that it doesn't use."""
    start = re.search(
        rf"(?m)^([ \t]*)(?:async def|def|class) {re.escape(part.short_name)}\b", reply
    )
    if not start or not part.name or part.kind == "block":
        return None
    margin = f"[ \t]{{0,{len(start[1])}}}"
    following = re.compile(
        rf"(?m)^(?:{margin}@.*\n)*{margin}(?:(?:async def|def|class) )?(\w+)\b.*\n"
    )
    for match in following.finditer(reply, start.end()):
        before = reply[: match.start()]
        if match[1] not in task.names and not re.search(rf"\b{match[1]}\b", before):
            try:
                Fragment(before)
            except SyntaxError:  # it is inside a string or a bracket
                continue
            return match.start()
    return None


def without_examples(reply: Fragment, original: str) -> str:
    """Returns a whole file without the prints and asserts that the model appended as a demo."""
    lines = list(reply.lines)
    for node in reversed(reply.body):
        source = reply.source(node)
        if not source.startswith(("print(", "assert ")) or source.strip() in original:
            break
        del lines[node.lineno - 1 :]
        while lines and lines[-1].strip()[:1] in ("", "#"):
            lines.pop()
    return "".join(lines)


def _asked_for(
    statements: list[ast.stmt], fresh: list[ast.stmt], part: Part, task: Task
) -> list[ast.stmt]:
    named = [node for node in statements if part.short_name in bound_names(node)]
    if part.kind == "function":
        named = [node for node in named if isinstance(node, syntax.Function)]
    definitions: list[ast.stmt] = [node for node in fresh if isinstance(node, syntax.Definition)]
    if not part.name and definitions:
        return definitions
    by_task = [node for node in definitions if bound_names(node) & task.names]
    if named or (by_task and task.may_remove):
        return list(dict.fromkeys([*named[:1], *by_task]))
    raise RejectedReply(f"doesn't define {part.short_name or 'anything new'}")


def _imports_from(node: ast.stmt, path: str) -> bool:
    """Returns whether a statement imports from `path` itself, as models copy from its test."""
    if not isinstance(node, ast.ImportFrom) or node.module in (None, *sys.stdlib_module_names):
        return False
    module = path.removesuffix(".py").removesuffix("/__init__").removeprefix("src/")
    return node.module == (module.rpartition("/")[2] if node.level else module.replace("/", "."))


def _unwrapped(node: ast.stmt, owner: str) -> list[ast.stmt]:
    return node.body if isinstance(node, ast.ClassDef) and node.name == owner else [node]


def _belongs_beside(node: ast.stmt, part: Part) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return False
    if "." not in part.name or part.short_name in bound_names(node):
        return True
    if not isinstance(node, syntax.Function):
        return False
    first = next((argument.arg for argument in node.args.args), "")
    return first in ("self", "cls") or "staticmethod" in used_names(node)
