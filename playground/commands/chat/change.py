"""A conversation's files as they are on the disk, and a change to them.

A change can be reversed, and moved onto files that were edited since.
"""

import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from agent import AgentError, Project, Result
from agent.workspace.source import EMPTY, Source, compare, split_lines
from agent.workspace.version import file_diff
from agent.workspace.writing import write_files
from playground.workspaces.encodings import with_lf

Files = Mapping[str, Source | None]  # by path, with None where there is no file
BYTES = "latin-1"  # the encoding in which a text stands for any bytes


@dataclass(frozen=True)
class Change:
    before: Files
    after: Files  # of the same paths
    moved: Mapping[str, str] = field(default_factory=dict)  # by new path, the one that it had
    modes: Mapping[str, int] = field(default_factory=dict)  # that files had, for going back

    @classmethod
    def of(cls, project: Project, result: Result) -> Self:
        sources = project.version.sources
        after: dict[str, Source | None] = dict.fromkeys(result.deleted)
        for path, text in result.changes.items():
            encoding = sources.get(result.moved.get(path, path), EMPTY).encoding
            plain = with_lf(text.removeprefix("\ufeff"))
            after[path] = Source(text.encode(encoding), encoding, plain)
        return cls({path: sources.get(path) for path in after}, after, result.moved)

    @property
    def paths(self) -> list[str]:
        return sorted(self.after)

    def diff(self) -> str:
        return "".join(
            file_diff(path, data_of(self.before[path]), data_of(self.after[path]))
            for path in self.paths
        )

    def reversed(self) -> Self:
        moved = {old: new for new, old in self.moved.items()}
        return replace(self, before=self.after, after=self.before, moved=moved)

    def onto(self, now: Files) -> Self:
        """Returns this change rebased onto the files as they are `now`, less what they have.

        It raises `AgentError` if an edit since has touched the same lines, or those beside them.
        """
        after = {}
        for path, new in self.after.items():
            old, present = self.before[path], now[path]
            if data_of(present) == data_of(old):
                after[path] = new
            elif data_of(present) != data_of(new):
                after[path] = _merged(path, old, present, new)
        after = {path: new for path, new in after.items() if data_of(new) != data_of(now[path])}
        moved = {new: old for new, old in self.moved.items() if new in after and old in after}
        return replace(self, before={path: now[path] for path in after}, after=after, moved=moved)


def data_of(source: Source | None) -> bytes | None:
    return source.data if source else None


def with_text(source: Source, text: str) -> Source | None:
    """Returns the file with new text in its encoding and line endings, or None if it can't be."""
    with suppress(UnicodeEncodeError):
        return Source(source.encode(text), source.encoding, text)
    return None


def _merged(path: str, old: Source | None, present: Source | None, new: Source | None) -> Source:
    if old and present and new:
        text = _merge_lines(old.text, present.text, new.text)
        if text is not None and (merged := with_text(present, text)):
            return merged
    what = "edited in the same place" if old and present else "deleted" if old else "created"
    raise AgentError(f"Nothing was written, because {path} has been {what} since.")


def _merge_lines(base: str, *versions: str) -> str | None:
    """Returns the base with the edits of every version, or None if two of them meet."""
    lines = split_lines(base)
    edits = {
        (start, end, "".join(new[first:last]))
        for new in map(split_lines, versions)
        for tag, start, end, first, last in compare(lines, new)
        if tag != "equal"
    }
    pieces: list[str] = []
    reached = 0
    for start, end, text in sorted(edits):
        if pieces and start <= reached:
            return None
        pieces += [*lines[reached:start], text]
        reached = end
    return "".join([*pieces, *lines[reached:]])


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def as_seen(self, project: Project, task: str) -> Project:
        """Returns the project as the user sees it, which in an editor is not as on the disk."""
        return project

    def read(self, paths: Iterable[str]) -> Files:
        """Returns the files as the user sees them now."""
        return {path: self.on_disk(path) for path in paths}

    def on_disk(self, path: str) -> Source | None:
        try:
            data = (self.root / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise AgentError(f"{path} can't be read: {error.strerror}.") from None
        return Source.of_file(path, data) or Source(data, BYTES, data.decode(BYTES))

    def modes(self, paths: Iterable[str]) -> dict[str, int]:
        """Returns the permissions of those files that exist."""
        modes = {}
        for path in paths:
            with suppress(OSError):
                modes[path] = stat.S_IMODE((self.root / path).stat().st_mode)
        return modes

    def write(self, change: Change) -> None:
        """Writes all of a change to files as `read` gave them, or raises `AgentError`."""
        before = {path: data_of(source) for path, source in change.before.items()}
        after = {path: data_of(source) for path, source in change.after.items()}
        write_files(self.root, before, after, change.moved)
        # An edited or moved file keeps its mode. One that comes back gets the mode that it had.
        for path in (change.modes.keys() & after.keys()) - change.moved.keys():
            if before[path] is None or path in change.moved.values():
                with suppress(OSError):
                    (self.root / path).chmod(change.modes[path])
