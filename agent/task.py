"""A task: the user's words, and what the model took them to ask and to allow."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from agent import limits
from agent.errors import AgentError
from agent.policy import Policy
from agent.workspace.version import Version

Kind = Literal["question", "bug", "feature", "chore", "failing_tests"]

DEFAULT_TASK = "Make the tests pass."  # what the model is told of a task without a text

_PATH = re.compile(r"(?<![\w/.-])(?:\./)?([\w-][\w./-]*\.[A-Za-z]\w{0,4})\b")
_PLAIN = frozenset(
    "add all and are bug but can code does fail fails file fix for from function has have into its "  # noqa: SIM905
    "make not pass return returns self should test tests that the then this use when which with "
    "assert def error none true false".split()
)


@dataclass(frozen=True)
class Task:
    """What the user asked for. A task without a text is to make the tests pass.

    Its names, paths and words only help to find files. They decide nothing about what may be done.
    """

    text: str = ""
    kind: Kind = "failing_tests"
    may_remove: bool = False  # it asks for code to be removed, moved or rewritten
    policy: Policy = field(default_factory=Policy)
    renamed_or_moved: tuple[tuple[str, str], ...] = ()  # a name or a path, and its new one
    only_tests: bool = False  # all that it asks for is new tests
    must_remove: bool = False  # it plainly says to take something out, so adding is not enough

    @cached_property
    def names(self) -> frozenset[str]:
        """Every word that could be a name in the code."""
        return frozenset(re.findall(r"[^\W\d]\w*", _PATH.sub(_unless_file, self.text)))

    @cached_property
    def code_names(self) -> frozenset[str]:
        """The names that can hardly be prose: quoted, called, dotted, or spelled like code."""
        marked = re.findall(r"`([^`]*)`|\b(\w+)\(|\b(\w+\.\w+)", self.text)
        quoted = set(re.findall(r"\w+", " ".join(map("".join, marked))))
        return frozenset(n for n in self.names if n in quoted or re.search(r"_|[a-z][A-Z]", n))

    @cached_property
    def paths(self) -> list[str]:
        """The words that look like a file's path, whether or not there is such a file."""
        return list(dict.fromkeys(_PATH.findall(self.text.replace("\\", "/"))))

    @cached_property
    def words(self) -> frozenset[str]:
        return words_of(self.text)

    @property
    def trusts_tests(self) -> bool:
        """Whether the tests are to pass as they are, so that the fault must be in the code."""
        return self.kind == "failing_tests" and not self.policy.edit_tests

    def named_files(self, version: Version) -> list[str]:
        """Returns the files that the task names by a path's end. The shortest match wins."""
        spelt = re.findall(r"[\w./-]*\w", self.text.replace("\\", "/"))
        by_name: dict[str, list[str]] = {}
        for path in sorted(version.files, key=len):
            name = path.rpartition("/")[2]
            for key in {name, name.partition(".")[0] if name[0].isupper() else name}:  # README
                by_name.setdefault(key, []).append(path)
        found = [path for path in version.files if " " in path and path in self.text]
        for word in (word.removeprefix("./") for word in spelt):
            paths = by_name.get(word.rpartition("/")[2], ())
            found += [path for path in paths if f"/{word}" in f"/{path}"][:1]
        return list(dict.fromkeys(found))

    def allows_losing(self, definition: str) -> bool:
        return self.may_remove and not self.names.isdisjoint(definition.split("."))


def check_length(text: str) -> None:
    if len(text) > limits.MAX_TASK_CHARACTERS:
        raise AgentError(
            f"The task has {len(text):,} characters, and the limit is "
            f"{limits.MAX_TASK_CHARACTERS:,}. Shorten it."
        )


def words_of(text: str) -> frozenset[str]:
    """Returns the keywords of prose or of code: `parseHeaders` has `parse` and `header`."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]{2,}|[A-Z]{3,}(?![a-z])", text))
    return frozenset(w.removesuffix("s") for w in words if len(w) > 2 and w not in _PLAIN)


def _unless_file(match: re.Match[str]) -> str:
    return "" if match[0].endswith((".py", ".js", ".md")) or "/" in match[0] else match[0]
