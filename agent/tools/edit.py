"""The `edit` and `write` tools: a second request writes the code, and the tests choose a try."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice, starmap

from agent import limits
from agent.checks.outcome import Outcome, Trial
from agent.edits.rewriter import Form, Rewriter
from agent.errors import AgentError, RejectedReply, Unchanged
from agent.task import Task
from agent.tools import showing
from agent.tools.own_test import run_own_test
from agent.tools.work import Work
from agent.workspace.relevance import referred_code
from agent.workspace.version import Version, is_test

FIND_IT = "find the line that causes the bug, and correct it."


def edit(work: Work, path: str, instruction: str, where: str = "") -> str:
    """Change a file as an instruction in words says. `where` names a function in a long file."""
    path = showing.plain(path)
    if problem := work.task.policy.path_problem(path, work.version):
        raise AgentError(problem)
    work.journal.step("revise", f"Editing {path}: {instruction}")
    work.finish_steps("edit", path)
    before = work.version
    edited = _Tries(work, path, instruction, where).best()
    if edited is None:
        return f"{path} needs no change."
    is_only_edit = not work.steps and before is work.first.version
    if work.task.kind == "bug" and is_only_edit and not is_test(path):
        _refuse_harm(work, path, edited)
    work.change(edited)
    return showing.after_change(work, before, "")


def write(work: Work, path: str, instruction: str) -> str:
    """Create a new file as an instruction in words says."""
    return edit(work, path, instruction)


def _refuse_harm(work: Work, path: str, edited: Version) -> None:
    """A fix that only breaks tests is in the wrong place. Mending those would lead further off."""
    outcome = work.test(edited).outcome
    insists = path in work.dead_ends  # the model may know better
    if (harm := work.harm(outcome)) and not outcome.mends(work.first.outcome) and not insists:
        work.dead_ends.add(path)
        work.has_plan = False
        raise AgentError(
            f"Each try in {path} broke a test, so nothing was changed: {harm[0]}\n"
            "The cause may be in another file. Plan again."
        )


class _Tries:
    def __init__(self, work: Work, path: str, instruction: str, where: str) -> None:
        self._work, self._path = work, path
        task = replace(work.task, text=f"{work.task.text}\n{instruction}")
        context = [
            showing.file(other, code)
            for other, code in referred_code(work.version, task, but=path).items()
        ]
        if made := showing.diff(work.version, limits.DIFF_CHARACTERS):
            context.append(showing.file("the change so far", made))
        self._rewriter = Rewriter(
            work.model, work.task, work.version, path, instruction, context, where
        )
        self._unguided = self._rewriter
        if work.task.kind == "bug" and not is_test(path) and path in work.version:
            shown = [*context, *([work.own_test.evidence] if work.own_test else [])]
            self._unguided = Rewriter(
                work.model, work.task, work.version, path, FIND_IT, shown, where
            )
        self._failure = ""  # of the latest try, for the next

    def best(self) -> Version | None:
        """Returns None if the file needs no change. Raises `AgentError` if no reply was usable."""
        work = self._work
        ranked: list[tuple[int, int, Trial]] = []
        for version in self._versions():
            if work.steps:  # the tests can't judge half of a change
                return version
            trial = work.test(version)
            harm = work.harm(trial.outcome)
            unmended = len(set(work.concerned) - {*trial.outcome.mends(work.first.outcome)})
            self._failure = f"It made this fail: {harm[0]}" if harm else ""
            self._note_crash(trial.outcome)
            if not harm and work.lacks_removal(version):
                unmended, self._failure = unmended + 1, "It only added, and removed nothing."
            if not harm and (own := run_own_test(work, trial)) and not own.passes:
                unmended += 1
                self._note_crash(own.trial.outcome)
            ranked.append((len(harm), unmended, trial))
            if not harm and not unmended:
                break
        if ranked:
            *_, chosen = min(ranked, key=lambda entry: entry[:2])
            work.remember(chosen)
            return chosen.version
        if self._failure:
            raise AgentError(f"{self._path} could not be edited. {self._failure}")
        return None

    def _note_crash(self, outcome: Outcome) -> None:
        """An error that the file itself raised isn't the test's fault. The next try is shown it,
        with the definitions that it names, which the model may have guessed at.
        """
        crashes = (f for f in outcome.failures if f.frames and f.frames[-1].path == self._path)
        if crash := next(crashes, None):
            error = crash.message.partition("\n")[0][: limits.FAILURE_CHARACTERS]
            named = referred_code(self._work.version, Task(error.replace("'", "`")), but=self._path)
            said = self._failure or f"It raised {error}"
            self._failure = "\n".join([said, *starmap(showing.file, named.items())])

    def _versions(self) -> Iterator[Version]:
        work, path = self._work, self._path
        texts = set()
        for number, (rewriter, form, temperature) in enumerate(self._ways()):
            try:
                version = rewriter.rewrite(form, temperature, self._failure)
                if problem := work.problem(version):
                    raise RejectedReply(f"isn't allowed. {problem.removesuffix('.')}")
                if version.text(path) in texts:
                    raise RejectedReply("repeats an earlier try")
            except RejectedReply as reason:
                work.journal.step("edit", f"The reply for {path} {reason}.", ok=False)
                if isinstance(reason, Unchanged) and not number and self._may_stay():
                    return
                self._failure = f"Its reply {reason}."
                continue
            texts.add(version.text(path))
            work.journal.step("edit", f"Wrote {path}.", diff=showing.changes(work.version, version))
            yield version

    def _ways(self) -> Iterator[tuple[Rewriter, Form, float]]:
        """A diagnosis may be wrong, so a bug's later tries get the symptom in its place."""
        adds_only = is_test(self._path) and not self._work.task.policy.edit_tests
        ways = [(self._rewriter, form) for form in self._rewriter.forms(adds_only=adds_only)]
        if self._unguided is not self._rewriter:
            ways = [ways[0], *[(self._unguided, self._unguided.forms(adds_only=False)[0])] * 2]
        for number, way in enumerate(islice(cycle(ways), limits.EDIT_TRIES)):
            yield *way, 0.0 if ways.index(way) == number else limits.TEMPERATURES[0]

    def _may_stay(self) -> bool:
        """Plans have needless steps. Pressing on with one would only bring a needless change."""
        work = self._work
        others = work.version.edited or work.version.deleted or work.steps
        return bool(others) and self._path not in work.task.named_files(work.version)
