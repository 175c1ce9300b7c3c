"""What a run is given: the files as they were when it began, and how to test them."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from agent import limits
from agent.errors import AgentError
from agent.sandbox import Sandbox
from agent.workspace.folder import read_folder
from agent.workspace.interpreter import find_interpreter
from agent.workspace.source import Source
from agent.workspace.version import Version, is_inside

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Project:
    version: Version
    python: Path
    test_seconds: float
    tests: tuple[str, ...] = ()
    root: Path | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # when there is no root
    notes: tuple[str, ...] = ()  # for the user: what was left out

    def __post_init__(self) -> None:
        if not self.test_seconds > 0:
            raise AgentError(f"The tests' time must be more than 0, and is {self.test_seconds}.")

    @classmethod
    def from_files(
        cls,
        files: Mapping[str, str | bytes],
        *,
        python: Location | None = None,
        test_seconds: float = limits.FILES_TEST_SECONDS,
    ) -> Self:
        """`files` maps relative paths to contents. `python` runs the tests, by default our own."""
        contents = {path: _encoded(path, text) for path, text in files.items()}
        sources = {
            path: source
            for path, data in contents.items()
            if (source := Source.decode(path, data, "" if data is files[path] else "utf-8"))
        }
        version = Version(sources, frozenset(contents))
        return cls(version, Path(python or sys.executable), test_seconds, files=contents)

    @classmethod
    def from_folder(
        cls,
        folder: Location,
        *,
        python: Location | None = None,
        tests: Sequence[str] = (),
        test_seconds: float = limits.FOLDER_TEST_SECONDS,
    ) -> Self:
        """`python` is by default the project's own. `tests` narrows the suite to those pytest ids,
        files or folders, and `test_seconds` bounds one run of it.
        """
        root = Path(os.path.expanduser(folder)).resolve()  # noqa: PTH111 - Path raises for ~nobody
        version, notes = read_folder(root)
        interpreter = Path(python).expanduser() if python else find_interpreter(root)
        chosen = tuple(
            test.removeprefix(f"{root}/").removeprefix("./").rstrip("/") for test in tests
        )
        return cls(version, interpreter, test_seconds, chosen, root, notes=notes)

    def open_sandbox(self) -> Sandbox:
        if self.root is None:
            return Sandbox(self.files, python=self.python)
        return Sandbox.from_folder(self.root, sorted(self.version.paths), python=self.python)


def _encoded(path: str, text: str | bytes) -> bytes:
    if not is_inside(path):
        raise AgentError(f"{path!r} is not a plain path inside the project, such as 'pkg/a.py'.")
    try:
        return text if isinstance(text, bytes) else text.encode()
    except UnicodeEncodeError as error:
        raise AgentError(
            f"{path} has half of a surrogate pair at character {error.start:,}."
        ) from None
