"""A run's change, cut into files and hunks, and the user's review of it.

The user accepts or rejects each part, and may go back to before a run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from django.db.models import Q, QuerySet

from agent.workspace.source import compare
from playground.errors import WorkspaceError
from playground.runs.models import Run, State
from playground.workspaces import encodings, store

Decision = Literal["accepted", "rejected"]
# By path: one decision on all of a file's change, or decisions by the `key` of each hunk.
Decisions = dict[str, Decision | dict[str, Decision]]

WHOLE = "whole"  # the key of a change that can't be taken in parts


@dataclass(frozen=True)
class Hunk:
    """A hunk replaces the lines from `start` up to `end`, which count from 0, with `lines`."""

    key: str
    start: int
    end: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class FileChange:
    kind: Literal["edited", "new", "deleted", "moved"]
    path: str
    old_path: str  # differs from `path` only for a moved file
    base: str  # the text that the run found, with LF for every line ending
    hunks: tuple[Hunk, ...]

    @property
    def keys(self) -> list[str]:
        """The keys of the parts that are decided separately."""
        return list(dict.fromkeys(hunk.key for hunk in self.hunks)) or [WHOLE]

    def decided(self, decisions: Decisions) -> dict[str, Decision]:
        """Returns the decisions on this file's parts, by key."""
        made = decisions.get(self.path, {})
        return dict.fromkeys(self.keys, made) if isinstance(made, str) else dict(made)

    def keys_that_are(self, decision: Decision, decisions: Decisions) -> list[str]:
        made = self.decided(decisions)
        return [key for key in self.keys if made.get(key) == decision]

    def text_with(self, keys: Sequence[str]) -> str:
        """Returns the file's text with only these parts of the change."""
        old, wanted = self.base.split("\n"), set(keys)
        lines: list[str] = []
        reached = 0
        for hunk in self.hunks:
            if hunk.key in wanted:
                lines += [*old[reached : hunk.start], *hunk.lines]
                reached = hunk.end
        return "\n".join(lines + old[reached:])


def changes_of(run: Run) -> list[FileChange]:
    """Returns what an ended run would change, in the order of the paths."""
    ending = run.ending()
    texts, deleted = ending.get("files", {}), set(ending.get("deleted", ()))
    found = run.files.filter(path__in=[*texts, *deleted]).values_list("path", "content")
    bases = {path: decode(path, bytes(content)) for path, content in found}
    changes = []
    for path, new in texts.items():
        after, source = encodings.with_lf(new.removeprefix(encodings.BOM)), run.moved.get(path)
        if path in bases:
            hunks = tuple(_hunks(bases[path], after))
            changes.append(FileChange("edited", path, path, bases[path], hunks))
        elif source in deleted:
            deleted.remove(source)
            hunks = tuple(_hunks(bases[source], after, WHOLE))
            changes.append(FileChange("moved", path, source, bases[source], hunks))
        else:
            changes.append(FileChange("new", path, path, "", tuple(_hunks("", after, WHOLE))))
    for path in deleted:
        base = bases.get(path, "")
        changes.append(FileChange("deleted", path, path, base, tuple(_hunks(base, "", WHOLE))))
    return sorted(changes, key=lambda change: change.path)


def with_decisions(
    decisions: Decisions, change: FileChange, more: Mapping[str, Decision]
) -> Decisions:
    """Returns `decisions` with `more` on one file, as one word if all its parts agree."""
    made = change.decided(decisions) | dict(more)
    is_alike = len({made.get(key) for key in change.keys}) == 1
    return decisions | {change.path: made[change.keys[0]] if made and is_alike else made}


def decode(path: str, content: bytes) -> str:
    """Returns a file's text as the agent reads it: in UTF-8, or else in what the file declares."""
    known = ("utf-8", encodings.declared(path, content.decode("latin-1")))
    fitting = (one for one in known if one and encodings.fits(content, one))
    return encodings.decode(content, next(fitting, "latin-1"))


def _hunks(before: str, after: str, key: str = "") -> Iterator[Hunk]:
    """Yields the stretches of changed lines. Blank lines alone don't part two of them."""
    old, new = before.split("\n"), after.split("\n")
    if old[-1] == new[-1] == "":  # what follows the last line ending is no line
        del old[-1], new[-1]
    spans: list[tuple[int, int, int, int]] = []
    for tag, start, end, first, last in compare(old, new):
        if tag == "equal":
            continue
        if spans and not "".join(old[spans[-1][1] : start]).strip():
            spans[-1] = (spans[-1][0], end, spans[-1][2], last)
        else:
            spans.append((start, end, first, last))
    for start, end, first, last in spans:
        yield Hunk(key or str(start), start, end, tuple(new[first:last]))


def decide(
    run: Run, path: str, keys: Sequence[str] | None, choice: Decision | Literal["undone"]
) -> None:
    """Records a choice on some parts of a file's change, or with no `keys` on all of it.

    An accepted part is in the file, so it becomes rejected only by being `undone`.
    """
    with store.changing_runs(run.workspace):
        run.refresh_from_db()
        change = find_change(run, path)
        if unknown := set(keys or ()) - set(change.keys):
            message = f"The change to {path} has no part {min(unknown)[:40]!r}."
            raise WorkspaceError("invalid_request", message)
        if run.undone and choice == "accepted":
            raise WorkspaceError("changed", "This turn has been taken back. Ask for it again.")
        settled = change.keys_that_are("accepted", run.decisions) if choice == "rejected" else []
        decision: Decision = "accepted" if choice == "accepted" else "rejected"
        more = dict.fromkeys(keys or change.keys, decision)
        for key in settled:
            more.pop(key, None)
        _keep_for_going_back(run)
        run.decisions = with_decisions(run.decisions, change, more)
        run.save(update_fields=["decisions"])


def go_back(run: Run, *, discard_edits: bool) -> None:
    """Takes this turn and the later ones out of their conversation.

    The page undoes their accepted changes first, merging as it goes. With `discard_edits` there
    is no need: every file becomes what this run was given.
    """
    with store.changing_runs(run.workspace):
        # By place in the order, since SQLite doesn't compare its own times and Python's alike.
        order = list(run.workspace.runs.order_by("created").values_list("id", flat=True))
        since = Run.objects.filter(id__in=order[order.index(run.id) :])
        turns = since.filter(Q(conversation=run.conversation_id) | Q(id=run.id))
        if (since if discard_edits else turns).exclude(state=State.ENDED).exists():
            raise WorkspaceError("changed", "The agent is at work. Stop it, and then go back.")
        if discard_edits:
            store.restore(run.workspace, run.given_contents())
            _restore_decisions(run, since)
        elif any(map(_has_accepted, turns.values_list("decisions", flat=True))):
            message = "Another tab has just accepted a change. Go back once more."
            raise WorkspaceError("changed", message)
        turns.update(undone=True)


def find_change(run: Run, path: str) -> FileChange:
    if found := next((change for change in changes_of(run) if change.path == path), None):
        return found
    raise WorkspaceError("no_such_file", "This run did not change that file.")


def _has_accepted(decisions: dict[str, str | dict[str, str]]) -> bool:
    return any(
        "accepted" in ([made] if isinstance(made, str) else made.values())
        for made in decisions.values()
    )


def _keep_for_going_back(run: Run) -> None:
    """Saves this run's decisions, as they were when the newest run began, on the newest run."""
    newest = run.workspace.runs.latest("created")
    if newest != run and run.id.hex not in newest.earlier_decisions:
        newest.earlier_decisions[run.id.hex] = run.decisions
        newest.save(update_fields=["earlier_decisions"])


def _restore_decisions(run: Run, since: QuerySet) -> None:
    """Makes the decisions on all of the workspace's runs what they were when `run` began."""
    for kept in list(since.order_by("-created").values_list("earlier_decisions", flat=True)):
        for key, decisions in kept.items():
            run.workspace.runs.filter(id=key).update(decisions=decisions)
    since.update(decisions={})
