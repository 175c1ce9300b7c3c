"""The files that a conversation is about, as they are on the disk."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agent import AgentError, Project
from agent.workspace.source import Source
from agent.workspace.writing import write_files
from playground.commands.chat.change import Change, Files, data_of

BYTES = "latin-1"  # the encoding in which a text stands for any bytes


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
