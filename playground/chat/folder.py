"""The files that a conversation is about, as they are on the disk."""

import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from agent import AgentError, Project, Result, apply, limits
from agent.workspace.source import Source
from agent.workspace.version import Version
from playground.chat.change import Change, Files, data_of

BYTES = "latin-1"  # the encoding in which a text stands for any bytes


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._modes: dict[str, int] = {}  # of the files that were deleted, in case they come back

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
        return Source.decode(path, data) or Source(data, BYTES, data.decode(BYTES))

    def write(self, change: Change) -> None:
        """Writes all of a change to files as `read` gave them, or raises `AgentError`."""
        before = {path: data_of(source) for path, source in change.before.items()}
        after = {path: data_of(source) for path, source in change.after.items()}
        created = [path for path in after if before[path] is None and path not in change.moved]
        for path in (path for path in after if after[path] is None):
            with suppress(OSError):
                self._modes[path] = stat.S_IMODE((self.root / path).stat().st_mode)
        # `apply` makes new files in UTF-8, so one in another encoding is first made empty.
        if empty := {path: b"" for path in created if not _is_utf8(after[path] or b"")}:
            self._apply({}, empty, {})
        try:
            self._apply(before | empty, after, change.moved)
        except AgentError:
            self._apply(empty, dict.fromkeys(empty), {})
            raise
        for path in self._modes.keys() & created:
            with suppress(OSError):
                (self.root / path).chmod(self._modes.pop(path))

    def _apply(
        self,
        before: Mapping[str, bytes | None],
        after: Mapping[str, bytes | None],
        moved: Mapping[str, str],
    ) -> None:
        sources = {p: Source(data, BYTES, "") for p, data in before.items() if data is not None}
        texts = {
            path: data.decode(BYTES if moved.get(path, path) in sources else "utf-8")
            for path, data in after.items()
            if data is not None
        }
        version = Version(sources, frozenset(sources))
        project = Project(version, Path(sys.executable), limits.FOLDER_TEST_SECONDS, root=self.root)
        deleted = tuple(after.keys() - texts.keys())
        apply(project, Result("passed", "", changes=texts, deleted=deleted, moved=dict(moved)))


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data
