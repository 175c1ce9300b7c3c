"""Decides what a run may write. The policy is fixed before any tool runs, and checks versions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pathspec import GitIgnoreSpec

from agent.checks.test_files import only_adds_tests, runner_settings
from agent.errors import AgentError
from agent.workspace.version import Version, is_inside, is_test
from hotloop._secrets import holds_secrets


@dataclass(frozen=True)
class Permissions:
    """What the caller's flags and settings allow a run to write."""

    edit_tests: bool = False  # existing tests may change, whatever the task says
    may_delete: bool = False  # files may be deleted and moved
    protected: tuple[str, ...] = ()  # patterns as in .gitignore, of paths that are never written

    def __post_init__(self) -> None:
        try:
            GitIgnoreSpec.from_lines(self.protected)
        except ValueError as error:
            raise AgentError(f"A protected pattern can't be read. {error}") from None


@dataclass(frozen=True)
class Policy(Permissions):
    """The caller's permissions, with what the user's own words add."""

    read_only: bool = False

    def path_problem(self, path: str, version: Version) -> str | None:
        """Returns why nothing may be written at the path, if that is so."""
        if self.read_only:
            return "The user asked a question, so no file may change."
        if not is_inside(path):
            return f"{path!r} is not a plain path inside the project."
        if self._protected.match_file(path):
            return f"{path} is protected, and must stay as it is."
        if holds_secrets(path, b""):
            return f"{path} is a place for secrets, and is never written."
        if path in version.paths and path not in version.sources:
            return f"{path} is ignored, linked, binary or large, and is never written."
        return None

    def problems(self, version: Version, tests: Mapping[str, str]) -> Iterator[str]:
        """Yields each way in which a version breaks the policy.

        `tests` has the texts that a mechanical rename or move has given to test files.
        """
        for path in sorted({*version.edited, *version.deleted}):
            source = version.sources.get(path)
            before, after = tests.get(path, source.text if source else ""), version.text(path)
            if problem := self.path_problem(path, version) or _clash(path, version):
                yield problem
            elif path in version.deleted and not self.may_delete:
                yield f"This run may not delete or move files, such as {path}."
            elif self.edit_tests or before == after:
                continue
            elif runner_settings(path, before) != runner_settings(path, after):
                yield f"The user didn't ask to change the test runner's settings in {path}."
            elif is_test(path) and not only_adds_tests(path, before, after):
                yield f"The user didn't ask to change the existing tests in {path}."

    @cached_property
    def _protected(self) -> GitIgnoreSpec:
        return GitIgnoreSpec.from_lines(self.protected)


def _clash(path: str, version: Version) -> str | None:
    """Returns a problem if a new file has a folder's name, or lies inside a file or a link."""
    if path in version.paths:
        return None
    others = {*version.paths, *version.edited}
    other = next((p for p in others if p.startswith(f"{path}/") or path.startswith(f"{p}/")), None)
    return other and f"{path} can't be a file while {other} is one."
