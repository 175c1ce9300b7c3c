"""The project's files at one point of the search. An edit makes a new version."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

from agent.workspace.diff import file_diff
from agent.workspace.source import EMPTY, Source

TEST_FOLDERS = frozenset({"test", "tests"})
# These decide which tests run and how, so a change to one could fake a pass.
TEST_SETTINGS = frozenset(
    {
        ".pytest.ini",
        ".pytest.toml",
        "conftest.py",
        "pyproject.toml",
        "pytest.ini",
        "pytest.py",
        "pytest.toml",
        "setup.cfg",
        "sitecustomize.py",
        "tox.ini",
        "usercustomize.py",
    }
)


@dataclass(frozen=True)
class Version:
    sources: Mapping[str, Source]  # the files that may be edited, as the run found them
    paths: frozenset[str]  # every file, editable or not
    edited: Mapping[str, str] = field(default_factory=dict)

    def text(self, path: str) -> str:
        """Empty for a file that doesn't exist yet."""
        return self.edited[path] if path in self.edited else self.sources.get(path, EMPTY).text

    def with_text(self, path: str, text: str) -> Self:
        edited = {**self.edited, path: text}
        if text == self.sources.get(path, EMPTY).text:
            del edited[path]
        return type(self)(self.sources, self.paths, edited)

    def __contains__(self, path: str) -> bool:
        return path in self.sources or path in self.edited

    @cached_property
    def editable(self) -> list[str]:
        return sorted(path for path in {*self.sources, *self.edited} if not is_test_setting(path))

    @cached_property
    def changed_bytes(self) -> dict[str, bytes]:
        return {
            path: self.sources.get(path, EMPTY).encode(text) for path, text in self.edited.items()
        }

    def changed_texts(self) -> dict[str, str]:
        """With each file's own line endings and byte order mark."""
        return {
            path: data.decode(self.sources.get(path, EMPTY).encoding)
            for path, data in self.changed_bytes.items()
        }

    def diff(self) -> str:
        return "".join(
            file_diff(path, self.sources[path].data if path in self.sources else None, data)
            for path, data in sorted(self.changed_bytes.items())
        )


def is_test_setting(path: str) -> bool:
    return path.rpartition("/")[2] in TEST_SETTINGS


def is_test(path: str) -> bool:
    """By its name or its folder, so the tests' own helpers and data count too."""
    *folders, name = path.split("/")
    named = name.startswith("test_") or name.endswith("_test.py") or name in ("test.py", "tests.py")
    return named or not TEST_FOLDERS.isdisjoint(folders)


def is_inside(path: str) -> bool:
    """Whether it is a plain relative path, which can't lead out of the project."""
    parts = PurePosixPath(path).parts
    plain = bool(parts) and "/".join(parts) == path and path.isprintable() and "\\" not in path
    return plain and not path.startswith("/") and {"..", ".git"}.isdisjoint(parts)
