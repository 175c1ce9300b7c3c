"""What a run may write. It is fixed before the first tool runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Permissions:
    """What the caller's flags and settings say."""

    edit_tests: bool = False  # existing tests may change, whatever the task says
    may_delete: bool = False  # files may be deleted and moved
    protected: tuple[str, ...] = ()  # patterns as in .gitignore, of paths that are never written
