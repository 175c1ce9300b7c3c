"""Makes a try: asks the model, fits its reply into the file, and drops what isn't worth testing."""

import ast
import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from agent import syntax
from agent.edits import fit, words
from agent.edits.outline import Location, Part, locate, outline
from agent.emitter import EventEmitter
from agent.errors import RejectedReply
from agent.models.client import Model, Query
from agent.syntax import Fragment
from agent.task import Task
from agent.tools import render
from agent.tools.repair import queries
from agent.tools.repair.attempts import Attempt
from agent.workspace.code.indentation import match_indentation
from agent.workspace.source import EMPTY, common_ends, split_lines
from agent.workspace.version import Version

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
            query = queries.body_query(text, path, part)
            return query, lambda reply: [fit.fit_body(path, text, part, reply, task)]
        query = queries.rewrite_query(version, location, part, attempt, task)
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

    return queries.line_query(text, path, part, number, given), fitted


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
