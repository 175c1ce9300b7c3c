"""Which tokens may come next. worker/steering.py holds an engine to that."""

from collections.abc import Sequence
from typing import Protocol

from inference.engines.token_set import TokenSet


class Constraint(Protocol):
    """Its state depends only on the tokens that it has taken, so a replay of them restores it."""

    def advance(self, token: int) -> bool:
        """Takes the next token if it is allowed, and returns whether it was."""

    def allowed(self) -> TokenSet:
        """Returns the tokens that may come next, or an empty set if any may."""

    def forced(self) -> Sequence[int]:
        """Returns the tokens that must come next, which then need no sampling."""
