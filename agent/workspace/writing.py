"""Writes a result into the folder that it came from."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from agent.errors import AgentError
from agent.events import Result
from agent.workspace.project import Project
from agent.workspace.source import EMPTY, Source


def apply(project: Project, result: Result) -> list[str]:
    """Writes `result.changes`, and returns their paths. A run that failed has none.

    If any of those files has changed since the project was read, it writes nothing, and raises
    `AgentError`. All are written beside their places first, so a full disk changes none.
    """
    if project.root is None:
        raise AgentError("This project has no folder to write to. Use the result's changes.")
    root, sources = project.root, project.version.sources
    try:
        _check_untouched(root, {path: sources.get(path) for path in result.changes})
        with ExitStack() as cleanup:
            staged = {
                path: _stage(root / path, text.encode(sources.get(path, EMPTY).encoding), cleanup)
                for path, text in result.changes.items()
            }
            for path, draft in staged.items():
                draft.replace(root / path)
    except OSError as error:
        raise AgentError(f"The change couldn't be written to {root}: {error.strerror}.") from None
    return sorted(result.changes)


def _check_untouched(root: Path, originals: dict[str, Source | None]) -> None:
    for path, source in originals.items():
        file = root / path
        if file.resolve() != file:
            raise AgentError(f"Nothing was written, because {path} is behind a symbolic link.")
        same = file.is_file() and file.read_bytes() == source.data if source else not file.exists()
        if not same:
            raise AgentError(
                f"Nothing was written, because {path} changed while the agent worked. "
                "Merge the diff by hand, or run it again."
            )


def _stage(file: Path, data: bytes, cleanup: ExitStack) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".hotloop-", dir=file.parent))
    draft = Path(folder, file.name)
    draft.write_bytes(data)
    if file.exists():
        shutil.copymode(file, draft)
    if os.geteuid() == 0:  # as in a container, on a folder of the host's user
        owner = (file if file.exists() else file.parent).stat()
        os.chown(draft, owner.st_uid, owner.st_gid)
    return draft
