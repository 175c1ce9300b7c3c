"""Describes what a project's tests find in the user's shell, besides the project's files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

PROGRAMS = "~/.local/bin"  # comes first on a run's PATH


@dataclass(frozen=True)
class Surroundings:
    """What to put in and around the copy. No part of it may come from a visitor.

    A path in `files`, `links` or `folders` is relative to the project. It may begin with `~/` for
    the run's home, or with as many `../` as `parents` has names.
    """

    variables: Mapping[str, str] = field(default_factory=dict)
    readable: tuple[Path, ...] = ()  # on this machine, such as a toolchain
    files: Mapping[str, bytes] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # empty ones
    parents: tuple[str, ...] = ()  # the folders from the repository's top down to the project's
    build_caches: tuple[str, ...] = ()  # variables that each name a folder which outlasts a run

    def __or__(self, other: "Surroundings") -> "Surroundings":
        """Returns the union of two surroundings. Where they disagree, `other` wins."""
        return Surroundings(
            {**self.variables, **other.variables},
            self.readable + other.readable,
            {**self.files, **other.files},
            {**self.links, **other.links},
            self.folders + other.folders,
            other.parents or self.parents,
            self.build_caches + other.build_caches,
        )
