"""A run's change, cut into the files and hunks that its user accepts or rejects one by one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from agent.workspace.source import compare
from playground.runs.models import Run
from playground.workspaces import encodings, text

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
        after, source = text.with_lf(new.removeprefix(encodings.BOM)), run.moved.get(path)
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
    return text.decode(content, next(fitting, "latin-1"))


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
