"""Makes a try: asks the model, fits its reply into the file, and drops what isn't worth testing."""

from collections.abc import Callable
from dataclasses import replace

from agent import limits
from agent.edits import fit, questions
from agent.edits.fingerprint import difference, fingerprint
from agent.edits.imports import import_subjects
from agent.errors import RejectedReply
from agent.journal import Journal
from agent.model import Model, Question, Reply
from agent.places.outline import Part, Place, locate
from agent.task import Task
from agent.tries import Try
from agent.workspace.diff import file_diff
from agent.workspace.source import EMPTY
from agent.workspace.version import Version, is_test


class Editor:
    def __init__(self, model: Model, task: Task, journal: Journal) -> None:
        self._model = model
        self._task = task
        self._journal = journal
        self._tested: set[object] = {frozenset()}  # that is the original's fingerprint

    def make(self, attempt: Try) -> list[Version]:
        """The versions to test: none if the reply was rejected, two if a line fits two ways."""
        if attempt.base.outcome.failures:
            return self._edit(attempt.base.version, attempt.places[0], attempt)
        version = attempt.base.version
        for place in attempt.places:
            for retry in range(limits.STEP_RETRIES):
                warmer = (
                    replace(attempt, temperature=max(limits.TEMPERATURES)) if retry else attempt
                )
                if edited := self._edit(version, place, warmer):
                    version = edited[0]
                    break
        return [] if version is attempt.base.version else [version]

    def _edit(self, version: Version, place: Place, attempt: Try) -> list[Version]:
        part = locate(place, version.text(place.path))
        if part is None:  # an earlier step renamed or removed it
            return []
        question, fitted = self._prepare(version, place, part, attempt)
        subject = f"line {attempt.line} of {place.path}" if attempt.method == "line" else str(place)
        reply: Reply | None = None
        try:
            reply = self._model.ask(question, attempt.temperature, self._journal.writer(subject))
            if reply.cut_off:
                raise RejectedReply("doesn't end")
            texts = fitted(reply.text)
            versions = self._new_versions(version, place.path, texts, attempt)
        except RejectedReply as reason:
            summary = f"The reply for {subject} {reason}."
            self._journal.step("edit", summary, ok=False, stats=reply.stats if reply else None)
            return []
        before, after = (v.text(place.path).encode() for v in (version, versions[0]))
        diff = file_diff(place.path, before if place.path in version else None, after)
        self._journal.step("edit", f"Wrote {subject}.", diff=diff, stats=reply.stats)
        return versions

    def _prepare(
        self, version: Version, place: Place, part: Part, attempt: Try
    ) -> tuple[Question, Callable[[str], list[str]]]:
        """The question, and what makes the file's new texts from its reply."""
        path, text, task, line = place.path, version.text(place.path), self._task, attempt.line
        if attempt.method == "line" and line:
            question = questions.line_question(text, path, part, line)
            return question, lambda reply: fit.fit_line(text, part, line, reply)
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
