"""Makes a try: asks the model, fits its reply into the file, and drops what isn't worth testing."""

from collections.abc import Callable, Iterable, Iterator

from agent.edits import fit, words
from agent.edits.outline import Part, Place, locate
from agent.errors import RejectedReply
from agent.journal import Journal
from agent.models.asking import Model, Question
from agent.task import Task
from agent.tools.repair import questions
from agent.tools.repair.fingerprint import difference, fingerprint
from agent.tools.repair.tries import Try
from agent.workspace.code.indentation import match_indentation
from agent.workspace.diff import file_diff
from agent.workspace.version import Version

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
        version, place = attempt.base.version, attempt.place
        part = locate(place, version.text(place.path))
        if part is None:  # an earlier change renamed or removed it
            return
        if attempt.method == "line":
            subject = f"line {attempt.line} of {place.path}"
            question, fitted = _prepare_line(version, place.path, part, attempt, disagreed)
        else:
            subject = str(place)
            question, fitted = self._prepare(version, place, part, attempt)
        try:
            reply = self._model.ask(question, attempt.temperature, subject)
            if reply.cut_off:
                raise RejectedReply("doesn't end")
            first, *others = self._new_versions(version, place.path, fitted(reply.text))
        except RejectedReply as reason:
            summary = f"The reply for {subject} {reason}."
            self._journal.step("edit", summary, ok=False)
            return
        diff = _diff(place.path, version, first)
        self._journal.step("edit", f"Wrote {subject}.", diff=diff)
        yield first
        for other in others:
            diff = _diff(place.path, version, other)
            self._journal.step("edit", "Fitted that reply in another way.", diff=diff)
            yield other

    def forget(self, untested: Iterable[Version]) -> None:
        """Lets later replies bring these versions again."""
        self._tested -= set(map(fingerprint, untested))

    def _prepare(
        self, version: Version, place: Place, part: Part, attempt: Try
    ) -> tuple[Question, Fitted]:
        path, text, task = place.path, version.text(place.path), self._task
        if attempt.method == "body":
            question = questions.body_question(text, path, part)
            return question, lambda reply: [fit.fit_body(path, text, part, reply, task)]
        question = questions.rewrite_question(version, place, part, attempt, task)
        return question, lambda reply: [
            fit.fit_rewrite(path, text, part, match_indentation(text, reply), task)
        ]

    def _new_versions(self, base: Version, path: str, texts: list[str]) -> list[Version]:
        source = base.source(path)
        try:
            "".join(texts).encode(source.encoding)
        except UnicodeEncodeError:
            raise RejectedReply(f"has a character that {source.encoding} lacks") from None
        old = base.text(path)
        changed = [text for text in texts if difference(path, old, text)]
        if not changed:
            raise RejectedReply("changes nothing")
        versions = [base.with_text(path, text) for text in changed]
        prints = {fingerprint(version): version for version in versions}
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
