"""Makes a try: asks the model, fits its reply into the file, and drops what isn't worth testing."""

import ast
import hashlib
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from agent import limits, prompts, syntax
from agent.checks.outcome import Failure
from agent.edits import fit, words
from agent.edits.fit import end_of_answer
from agent.edits.outline import Location, Part, locate, outline, part_at
from agent.emitter import EventEmitter
from agent.errors import RejectedReply
from agent.models.client import Model, Query
from agent.syntax import Fragment
from agent.task import Task
from agent.tools import render
from agent.tools.repair.attempts import Attempt
from agent.workspace.code.indentation import match_indentation
from agent.workspace.source import EMPTY, common_ends, split_lines
from agent.workspace.version import Version, is_test
from inference.request import Completion, Edit, SourceFile

Fitted = Callable[[str], list[str]]  # makes the file's new texts from a reply
# Hears that a line came out differently, and the column from which the old one is still unjudged.
Disagreed = Callable[[Attempt, int | None], None]


class Editor:
    def __init__(self, model: Model, task: Task, events: EventEmitter) -> None:
        self._model = model
        self._task = task
        self._events = events
        self._tested: set[object] = {frozenset()}  # that is the original's fingerprint

    def make(self, attempt: Attempt, disagreed: Disagreed) -> Iterator[Version]:
        """Yields the versions to test: none for a rejected reply, or one for each way it fits."""
        version, location = attempt.base.version, attempt.location
        part = locate(location, version.text(location.path))
        if part is None:  # an earlier change renamed or removed it
            return
        if attempt.method == "line":
            subject = f"line {attempt.line} of {location.path}"
            query, fitted = _prepare_line(version, location.path, part, attempt, disagreed)
        else:
            subject = str(location)
            query, fitted = self._prepare(version, location, part, attempt)
        try:
            reply = self._model.ask(query, attempt.temperature, subject)
            if reply.cut_off:
                raise RejectedReply("doesn't end")
            first, *others = self._new_versions(version, location.path, fitted(reply.text))
        except RejectedReply as reason:
            summary = f"The reply for {subject} {reason}."
            self._events.step("edit", summary, ok=False)
            return
        self._events.step("edit", f"Wrote {subject}.", diff=render.changes(version, first))
        yield first
        for other in others:
            diff = render.changes(version, other)
            self._events.step("edit", "Fitted that reply in another way.", diff=diff)
            yield other

    def forget(self, untested: Iterable[Version]) -> None:
        """Forgets versions that were never tested, so that later replies may bring them again."""
        self._tested -= set(map(_fingerprint, untested))

    def _prepare(
        self, version: Version, location: Location, part: Part, attempt: Attempt
    ) -> tuple[Query, Fitted]:
        path, text, task = location.path, version.text(location.path), self._task
        if attempt.method == "body":
            query = body_query(text, path, part)
            return query, lambda reply: [fit.fit_body(path, text, part, reply, task)]
        query = rewrite_query(version, location, part, attempt, task)
        return query, lambda reply: [
            fit.fit_rewrite(path, text, part, match_indentation(text, reply), task)
        ]

    def _new_versions(self, base: Version, path: str, texts: list[str]) -> list[Version]:
        source = base.source(path)
        try:
            "".join(texts).encode(source.encoding)
        except UnicodeEncodeError:
            raise RejectedReply(f"has a character that {source.encoding} lacks") from None
        old = base.text(path)
        changed = [text for text in texts if _difference(path, old, text)]
        if not changed:
            raise RejectedReply("changes nothing")
        versions = [base.with_text(path, text) for text in changed]
        prints = {_fingerprint(version): version for version in versions}
        fresh = [version for mark, version in prints.items() if mark not in self._tested]
        if not fresh:
            raise RejectedReply("repeats an earlier try")
        self._tested.update(prints)
        return fresh


def _prepare_line(
    version: Version, path: str, part: Part, attempt: Attempt, disagreed: Disagreed
) -> tuple[Query, Fitted]:
    text, number = version.text(path), attempt.line or part.lines.start
    old = fit.old_line(text, part, number)
    given = f"\n{old[: attempt.column]}" if attempt.column else ""

    def fitted(reply: str) -> list[str]:
        line, _ = fit.new_line(given + reply, old)
        if words.differ(old, line):
            disagreed(attempt, words.unjudged(old, line, attempt.column))
        return fit.fit_line(text, part, number, reply, given)

    return line_query(text, path, part, number, given), fitted


def _fingerprint(version: Version) -> frozenset[tuple[str, bytes]]:
    """Returns a key that is equal for versions with the same change, and empty for no change."""
    changes = (
        (path, _difference(path, version.sources.get(path, EMPTY).text, text))
        for path, text in version.edited.items()
    )
    return frozenset((path, change) for path, change in changes if change)


@lru_cache(maxsize=32)
def _difference(path: str, old: str, new: str) -> bytes:
    """Returns a digest of a change, or no bytes if only the layout and comments differ."""
    if path.endswith(".py"):
        # Only the functions that differ are parsed, if they can be: a long file takes a while.
        for start, before, after in (_changed_parts(path, old, new), (0, old, new)):
            try:
                return _digest(start, _shape(before), _shape(after))
            except (SyntaxError, RecursionError):
                continue
    before, after = ("\n".join(map(str.rstrip, text.strip().split("\n"))) for text in (old, new))
    return _digest(0, before, after)


def _changed_parts(path: str, old: str, new: str) -> tuple[int, str, str]:
    before, after = split_lines(old), split_lines(new)
    head, tail = common_ends(before, after)
    first, last = head, len(before) - tail + 1  # the unchanged lines on each side, from 1
    for part in outline(path, old):
        if part.lines.start <= last and part.lines.stop > first:
            head = min(head, part.lines.start - 1)
            tail = min(tail, len(before) - part.lines.stop + 1)
    old, new = ("".join(lines[head : len(lines) - tail]) for lines in (before, after))
    return head, old, new


def _shape(code: str) -> str:
    fragment = Fragment(code)
    margins = (syntax.indentation(fragment.lines[node.lineno - 1]) for node in fragment.body)
    return "".join(m + ast.dump(node) for m, node in zip(margins, fragment.body, strict=True))


def _digest(start: int, before: str, after: str) -> bytes:
    return b"" if before == after else hashlib.sha256(f"{start} {before} {after}".encode()).digest()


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
