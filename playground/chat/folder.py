"""The files that a conversation is about, as they are on the disk."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agent import AgentError, Project
from agent.workspace.source import Source
from agent.workspace.writing import write_files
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
        return Source.of_file(path, data) or Source(data, BYTES, data.decode(BYTES))

    def write(self, change: Change) -> None:
        """Writes all of a change to files as `read` gave them, or raises `AgentError`."""
        before = {path: data_of(source) for path, source in change.before.items()}
        after = {path: data_of(source) for path, source in change.after.items()}
        created = [path for path in after if before[path] is None and path not in change.moved]
        for path in (path for path in after if after[path] is None):
            with suppress(OSError):
                self._modes[path] = stat.S_IMODE((self.root / path).stat().st_mode)
        write_files(self.root, before, after, change.moved)
        for path in self._modes.keys() & created:
            with suppress(OSError):
                (self.root / path).chmod(self._modes.pop(path))
