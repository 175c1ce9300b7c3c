"""Makes a try: asks the model, fits its reply into the file, and drops what isn't worth testing."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from agent import limits
from agent.edits import fit, questions, words
from agent.edits.fingerprint import difference, fingerprint
from agent.edits.imports import import_subjects
from agent.errors import RejectedReply
from agent.journal import Journal
from agent.models.asking import Model, Question, Reply
from agent.places.outline import Part, Place, locate
from agent.task import Task
from agent.tries import Try
from agent.workspace.diff import file_diff
from agent.workspace.source import EMPTY
from agent.workspace.version import Version, is_test

Fitted = Callable[[str], list[str]]  # makes the file's new texts from a reply
# Hears that a line came out differently, and the column from which the old one is still unjudged.
Disagreed = Callable[[Try, int | None], None]


class Editor:
    def __init__(self, model: Model, task: Task, journal: Journal) -> None:
        self._model = model
        self._task = task
        self._journal = journal
        self._tested: set[object] = {frozenset()}  # that is the original's fingerprint

    def make(self, attempt: Try, disagreed: Disagreed) -> Iterator[Version]:
        """The versions to test: none if the reply was rejected, several if a line fits so."""
        version = attempt.base.version
        if attempt.base.outcome.failures:
            yield from self._edit(version, attempt.places[0], attempt, disagreed)
            return
        for place in attempt.places:
            for retry in range(limits.STEP_RETRIES):
                warmer = (
                    replace(attempt, temperature=max(limits.TEMPERATURES)) if retry else attempt
                )
                if edited := next(self._edit(version, place, warmer, disagreed), None):
                    version = edited
                    break
        if version is not attempt.base.version:
            yield version

    def _edit(
        self, version: Version, place: Place, attempt: Try, disagreed: Disagreed
    ) -> Iterator[Version]:
        part = locate(place, version.text(place.path))
        if part is None:  # an earlier step renamed or removed it
            return
        if attempt.method == "line":
            subject = f"line {attempt.line} of {place.path}"
            question, fitted = _prepare_line(version, place.path, part, attempt, disagreed)
        else:
            subject = str(place)
            question, fitted = self._prepare(version, place, part, attempt)
        reply: Reply | None = None
        try:
            reply = self._model.ask(question, attempt.temperature, self._journal.writer(subject))
            if reply.cut_off:
                raise RejectedReply("doesn't end")
            first, *others = self._new_versions(version, place.path, fitted(reply.text), attempt)
        except RejectedReply as reason:
            summary = f"The reply for {subject} {reason}."
            self._journal.step("edit", summary, ok=False, stats=reply.stats if reply else None)
            return
        diff = _diff(place.path, version, first)
        self._journal.step("edit", f"Wrote {subject}.", diff=diff, stats=reply.stats)
        yield first
        for other in others:
            diff = _diff(place.path, version, other)
            self._journal.step("edit", "Fitted that reply in another way.", diff=diff)
            yield other

    def _prepare(
        self, version: Version, place: Place, part: Part, attempt: Try
    ) -> tuple[Question, Fitted]:
        path, text, task = place.path, version.text(place.path), self._task
        if attempt.method == "body":
            question = questions.body_question(text, path, part)
            return question, lambda reply: [fit.fit_body(path, text, part, reply, task)]
        mending = bool(attempt.base.outcome.failures)
        question = questions.rewrite_question(version, place, part, attempt, task)

        def fitted(reply: str) -> list[str]:
            new = fit.fit_rewrite(path, text, part, reply, task, mending=mending)
            return [import_subjects(version, path, new, task) if is_test(path) else new]

        return question, fitted

    def _new_versions(
        self, base: Version, path: str, texts: list[str], attempt: Try
    ) -> list[Version]:
        # A task may be about comments or layout, but those never mend a test.
        by_syntax = bool(attempt.base.outcome.failures)
        source = base.sources.get(path, EMPTY)
        try:
            "".join(texts).encode(source.encoding)
        except UnicodeEncodeError:
            raise RejectedReply(f"has a character that {source.encoding} lacks") from None
        old = base.text(path)
        changed = [text for text in texts if difference(path, old, text, by_syntax=by_syntax)]
        if not changed:
            raise RejectedReply("changes nothing")
        versions = [base.with_text(path, text) for text in changed]
        if len(attempt.places) > 1:  # a later step may yet make it new
            return versions
        prints = {fingerprint(version, by_syntax=by_syntax): version for version in versions}
        fresh = [version for mark, version in prints.items() if mark not in self._tested]
        if not fresh:
            raise RejectedReply("repeats an earlier try")
        self._tested.update(prints)
        return fresh


def _prepare_line(
    version: Version, path: str, part: Part, attempt: Try, disagreed: Disagreed
) -> tuple[Question, Fitted]:
    text, number = version.text(path), attempt.line or part.lines.start
    old = fit.old_line(text, part, number)
    given = f"\n{old[: attempt.column]}" if attempt.column else ""

    def fitted(reply: str) -> list[str]:
        line, _ = fit.new_line(given + reply, old)
        if words.differ(old, line):
            disagreed(attempt, words.unjudged(old, line, attempt.column))
        return fit.fit_line(text, part, number, reply, given)

    return questions.line_question(text, path, part, number, given), fitted


def _diff(path: str, old: Version, new: Version) -> str:
    before = old.text(path).encode() if path in old else None
    return file_diff(path, before, new.text(path).encode())
