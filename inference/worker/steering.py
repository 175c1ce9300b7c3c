"""Holds an engine to a Constraint without slowing it.

Sampling is a pure function of the logits, the seed and the position, so the engine runs free while
the host checks its tokens. The token at each position is, by the first rule that applies:

1. the one that the constraint forces;
2. the engine's free choice, with top-k, top-p and min-p over the whole vocabulary, if it's allowed;
3. its choice among the allowed tokens, with the same noise, and those filters over them alone.

No rule asks where a pass, a slice or a worker's part began, so none of those changes a reply.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from inference.engines.token_set import NO_TOKENS
from inference.errors import InferenceError
from inference.text.constraint import Constraint

# A forced run of this many tokens is prefilled whole, even if a draft had its start. Engines round
# a long prefill differently, so its length must not depend on drafts.
LONG_RUN = 8
# The fewest forced tokens for which the engine is stopped. A GPU writes more than a few in the time
# that a new launch takes, so it goes on until it writes a wrong one.
WORTH_STOPPING = {"cpu": 1, "cuda": LONG_RUN}


@dataclass(frozen=True)
class Steered:
    kept: tuple[int, ...]  # the start of what the engine wrote
    forced: tuple[int, ...] = ()  # what follows that
    restart: bool = False  # the engine must start again after both


class Steering:
    def __init__(self, constraint: Constraint, end_tokens: frozenset[int], device: str) -> None:
        self._constraint = constraint
        self._end_tokens = end_tokens
        self._worth_stopping = WORTH_STOPPING[device]
        self.required = NO_TOKENS  # if it holds any, the engine must go on with one of them

    def replay(self, tokens: Sequence[int]) -> bool:
        """Takes what another worker wrote, and returns whether all of it was allowed."""
        return all(map(self._constraint.advance, tokens))

    def steer(self, tokens: tuple[int, ...]) -> Steered:
        """Takes a pass's tokens, and returns what the reply gains."""
        constraint, was_masked = self._constraint, bool(self.required)
        self.required = NO_TOKENS
        for count, token in enumerate(tokens):
            if len(constraint.forced()) < LONG_RUN and constraint.advance(token):
                continue
            if was_masked and not count:
                raise InferenceError(
                    "internal_error",
                    "The model gave no usable scores. Its weights may be damaged, or overflow in "
                    "this --dtype.",
                )
            if not constraint.forced():
                self.required = constraint.allowed()
            return Steered(tokens[:count], self._take_forced(), restart=True)
        forced = constraint.forced()
        if len(forced) >= self._worth_stopping or not self._end_tokens.isdisjoint(forced):
            return Steered(tokens, self._take_forced(), restart=True)
        return Steered(tokens)

    def _take_forced(self) -> tuple[int, ...]:
        run = tuple(self._constraint.forced())
        self.replay(run)
        after = tuple(self._constraint.forced())
        ends = self._end_tokens.isdisjoint(run) and not self._end_tokens.isdisjoint(after)
        return run + after if ends else run
