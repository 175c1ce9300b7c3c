"""The project's files as an editor has them, with the edits that are not saved yet."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from agent import AgentError, Project
from agent.task import Task
from agent.workspace.source import Source
from agent.workspace.version import Version
from hotloop._secrets import holds_secrets
from playground.commands.acp.editor import Editor, EditorError
from playground.commands.chat.change import Change, Files, Folder, with_text
from playground.workspaces.encodings import with_lf

FILES_ASKED_FOR = 300  # at each turn: the protocol has no way to ask which files are unsaved


@dataclass(frozen=True)
class _UnsavedVersion(Version):
    """A version whose unsaved files go to the sandbox with the edits, as it copies the disk."""

    unsaved: frozenset[str] = frozenset()

    @cached_property
    def changed_bytes(self) -> dict[str, bytes | None]:
        return {**{path: self.sources[path].data for path in self.unsaved}, **super().changed_bytes}

    def changed_texts(self) -> dict[str, str]:
        return {path: text for path, text in super().changed_texts().items() if path in self.edited}


class Buffers(Folder):
    """A folder as the editor sees it, with the unsaved edits.

    The editor writes the files that it has. New, moved and deleted files go to the disk.
    """

    def __init__(self, editor: Editor) -> None:
        super().__init__(Path(os.path.realpath(editor.folder)))
        self._editor = editor
        self._watched: set[str] = set()  # files that were in a change, or unsaved
        self._buffers: dict[str, Source] = {}  # from the latest `read`, as the editor gave them
        self._saved: Files = {}  # the same files, as they were on the disk

    def as_seen(self, project: Project, task: str) -> Project:
        sources = project.version.sources
        texts = self._editor.read(self._likeliest(project.version, task))
        unsaved = {
            path: source
            for path, text in texts.items()
            if (source := _unsaved(sources[path], text)) and not holds_secrets(path, source.data)
        }
        if not unsaved:
            return project
        self._watched.update(unsaved)
        version = _UnsavedVersion(
            {**sources, **unsaved}, project.version.paths, unsaved=frozenset(unsaved)
        )
        return replace(project, version=version)

    def read(self, paths: Iterable[str]) -> Files:
        self._saved = super().read(paths)
        self._watched.update(self._saved)
        existing = {path: source for path, source in self._saved.items() if source}
        files, self._buffers = dict(self._saved), {}
        for path, text in self._editor.read(list(existing)).items():
            saved, buffer = existing[path], _as_given(text)
            files[path] = _unsaved(saved, text) or saved
            # An editor that hides a file's encoding or line endings may not write them back.
            if files[path] is not saved or buffer.data == saved.data:
                self._buffers[path] = buffer
        return files

    def write(self, change: Change) -> None:
        texts = {
            path: buffer.encode(new.text).decode()
            for path, new in change.after.items()
            if new and self._editor.can_write and (buffer := self._buffers.get(path))
        }
        rest = [path for path in change.paths if path not in texts]
        before, after = ({p: files[p] for p in rest} for files in (self._saved, change.after))
        written: list[str] = []
        try:
            for path, text in texts.items():
                self._editor.write(path, text)
                written.append(path)
            super().write(replace(change, before=before, after=after))
        except AgentError as error:
            stuck = [path for path in written if not self._put_back(path)]
            if stuck:
                raise AgentError(f"{error} Undo {', '.join(stuck)} in the editor.") from None
            if isinstance(error, EditorError):
                raise AgentError(f"Nothing was written. {error}") from None
            raise

    def _put_back(self, path: str) -> bool:
        with suppress(EditorError):
            self._editor.write(path, self._buffers[path].data.decode())
            return True
        return False

    def _likeliest(self, version: Version, task: str) -> list[str]:
        """Returns the files to ask for: in a large project, the last saved, as likely open."""
        if len(version.files) <= FILES_ASKED_FOR or not self._editor.can_read:
            return version.files
        first = self._watched.union(Task(task).named_files(version))
        ranked = sorted(version.files, key=lambda path: (path not in first, -self._saved_at(path)))
        return ranked[:FILES_ASKED_FOR]

    def _saved_at(self, path: str) -> float:
        with suppress(OSError):
            return (self.root / path).stat().st_mtime
        return 0


def _as_given(text: str) -> Source:
    data = text.encode(errors="replace")
    return Source(data, "utf-8", with_lf(data.decode("utf-8-sig")))


def _unsaved(saved: Source, text: str) -> Source | None:
    """Returns the file as saving the editor's text would leave it, or None if that is the same.

    A text that the file's encoding can't hold counts as the same: the editor has misread the file.
    """
    buffer = _as_given(text)
    is_same = saved.text in (buffer.text, f"{buffer.text}\n")  # some leave out the last line break
    return None if is_same else with_text(saved, buffer.text)
