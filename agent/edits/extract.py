"""Takes from a reply the code that was asked for.

Small models wrap it in more: the class around a method, copies of its neighbours, example calls.
"""

import ast
import re
import sys
from dataclasses import dataclass

from agent import syntax
from agent.edits.fragment import Fragment, bound_names, used_names
from agent.edits.outline import Part
from agent.errors import RejectedReply
from agent.task import Task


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
