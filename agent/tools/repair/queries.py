"""Builds the model's query for each method of trying: a rewrite, one line, or a body."""

import ast
import re
import textwrap
from dataclasses import dataclass, replace

from agent import limits, prompts, syntax
from agent.checks.outcome import Failure
from agent.edits import fit
from agent.edits.fit import end_of_answer
from agent.edits.outline import Location, Part, outline, part_at
from agent.models.client import Query
from agent.task import Task
from agent.tools.repair.attempts import Attempt
from agent.workspace.source import split_lines
from agent.workspace.version import Version, is_test
from inference.request import Completion, Edit, SourceFile


@dataclass(frozen=True)
class Evidence:
    code: str  # the test, up to the line that failed
    message: str


def rewrite_query(
    version: Version, location: Location, part: Part, attempt: Attempt, task: Task
) -> Query:
    text, failures = version.text(location.path), attempt.base.outcome.failures
    original = part.of(text)
    template = "create" if location.kind == "new" else "implement" if part.is_stub else "fix"
    description = ""
    if template == "fix":
        original, description = _docstring_apart(original, part)
    instruction = prompts.render(
        template,
        description=description,
        task="" if task.kind == "failing_tests" else task.text,
        path=location.path,
        owner=location.owner,
        name="" if part.kind == "block" else part.short_name,
        failures=_evidence(version, failures),
        related=_related(version, location, part, task),
        suspect="".join(split_lines(text)[attempt.line - 1 :][:1]).strip() if attempt.line else "",
    )
    grows = part.is_stub or template != "fix"
    room = limits.NEW_CODE_TOKENS if grows else limits.GROWTH_TOKENS
    length = 2 * len(original) // limits.CHARACTERS_PER_TOKEN + room
    return Query(
        Edit(original, instruction, location.path),
        length,
        is_answered=lambda reply: end_of_answer(reply, part, task) is not None,
    )


def line_query(text: str, path: str, part: Part, number: int, given: str) -> Query:
    """Asks for a line that goes on from `given`: a line break and the old line's start.

    The rest of the old line is only a draft, which speeds up a reply that agrees and sways none.
    """
    old = fit.old_line(text, part, number)
    gap = _gap(text, path, part, range(number, number + bool(old)))
    return Query(
        replace(gap, prefix=gap.prefix + given),
        limits.LINE_TOKENS,
        f"\n{old}\n".removeprefix(given),
        lambda reply: fit.new_line(given + reply, old)[1],
    )


def body_query(text: str, path: str, part: Part) -> Query:
    return Query(
        _gap(text, path, part, fit.body_of(part)),
        limits.NEW_CODE_TOKENS,
        is_answered=lambda reply: fit.end_of_body(reply, part) is not None,
    )


def _docstring_apart(code: str, part: Part) -> tuple[str, str]:
    """Splits a long docstring from its code. The model must read it, but it is put back anyway."""
    docstring = part.node and syntax.docstring(part.node)
    if not part.node or not docstring or syntax.last_line(docstring) == docstring.lineno:
        return code, ""
    lines, top = split_lines(code), part.lines.start
    if docstring.lineno == part.node.lineno or part.is_stub:
        return code, ""
    del lines[docstring.lineno - top : syntax.last_line(docstring) - top + 1]
    description = (ast.get_docstring(part.node) or "").strip().split("\n")
    printable = "\n".join(description[: limits.DOCSTRING_LINES]).encode(errors="replace").decode()
    return "".join(lines), printable


def _gap(text: str, path: str, part: Part, gap: range) -> Completion:
    """Returns a completion of the `gap` lines. It opens at a line's end, so the model indents.

    All gaps in one part start from the same line, and so share their prefill.
    """
    lines = split_lines(text)
    start = max(part.lines.start - 1 - limits.SURROUNDING_LINES, 0)
    if start and (cut := part_at(path, text, start + 1)):
        start = min(cut.lines.stop, part.lines.start) - 1
    after = "".join(lines[gap.stop - 1 :][: limits.SURROUNDING_LINES])
    before = "".join(lines[start : gap.start - 1]).rstrip()
    return Completion(before, f"\n{after}", path, open_ended=True)


def _evidence(version: Version, failures: tuple[Failure, ...]) -> list[Evidence]:
    shown: dict[str, Evidence] = {}
    for failure in failures[: limits.FIRST_TESTS]:
        message = re.sub(r"\n \+  where ", ", where ", failure.message, count=1).partition("\n")[0]
        message = re.sub(r"<function (\S+) at 0x\w+>| at 0x[0-9a-f]+", r"\1", message)
        message = message[: limits.FAILURE_CHARACTERS].encode(errors="replace").decode()
        code = _test_code(version, failure)
        shown.setdefault(code or message, Evidence(code, message))
    return list(shown.values())[: limits.FAILURES_SHOWN]


def _test_code(version: Version, failure: Failure) -> str:
    """Returns a test's failing statement and what leads up to it, less the asserts that held."""
    frames = [frame for frame in failure.frames if is_test(frame.path) and frame.path in version]
    for frame in frames[-1:]:
        text = version.text(frame.path)
        part = part_at(frame.path, text, frame.line)
        if part and part.node:
            lines, kept = split_lines(text), []
            for node in part.node.body:
                span = range(syntax.first_line(node), syntax.last_line(node) + 1)
                source = lines[span.start - 1 : span.stop - 1]
                passed = span.stop <= frame.line and re.match(r"\s*(?:self\.)?assert", source[0])
                if (
                    span.start <= frame.line
                    and not passed
                    and node is not syntax.docstring(part.node)
                ):
                    kept += [line[: limits.FAILURE_CHARACTERS].rstrip() for line in source]
            return textwrap.dedent("\n".join(kept[-limits.TEST_LINES :]))
    return ""


def _related(version: Version, location: Location, part: Part, task: Task) -> list[SourceFile]:
    """Returns the code that the model needs to see: the class's fields, and what the task names."""
    owner = part.name.rpartition(".")[0]
    files, room = [], limits.RELATED_LINES
    names = task.code_names or (task.names if location.kind == "new" else frozenset())
    for path in version.editable:
        text = version.text(path)
        if path != location.path and not any(f"def {name}(" in text for name in names):
            continue
        pieces = []
        for other in outline(path, text):
            at_home = path == location.path
            is_fields = at_home and owner and other.name == f"{owner}.__init__"
            wanted = is_fields or (other.node and other.short_name in names)
            shown = at_home and other.lines.start in part.lines
            if wanted and not shown and len(other.lines) <= room:
                room -= len(other.lines)
                pieces.append(textwrap.dedent(other.of(text)))
        if pieces:
            files.append(SourceFile(path, "\n".join(pieces)))
    return files
