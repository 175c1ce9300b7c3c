"""Constrained decoding: holds any engine to a `Constraint` without slowing the engine.

Sampling is a pure function of the logits, the seed and the position, so the engine runs free while
the host checks its tokens. The token at each position is, by the first rule that applies:

1. the one that the constraint forces;
2. the engine's free choice, with top-k, top-p and min-p over the whole vocabulary, if it's allowed;
3. its choice among the allowed tokens, with the same noise, and those filters over them alone.

No rule asks where a pass, a slice or a worker's part began, so none of those changes a reply.
"""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from inference.engines.cache import KVCache
from inference.engines.protocol import Engine, Job, Pass
from inference.engines.token_set import NO_TOKENS, TokenSet
from inference.errors import InferenceError

# A forced run of this many tokens is prefilled whole, even if a draft had its start. Engines round
# a long prefill differently, so its length must not depend on drafts.
LONG_RUN = 8
# The fewest forced tokens for which the engine is stopped. A GPU writes more than a few in the time
# that a new launch takes, so it goes on until it writes a wrong one.
WORTH_STOPPING = {"cpu": 1, "cuda": LONG_RUN}


class Constraint(Protocol):
    """Says which tokens may come next. Replaying the tokens that it took restores its state."""

    def advance(self, token: int) -> bool:
        """Takes the next token if it is allowed, and returns whether it was."""

    def allowed(self) -> TokenSet:
        """Returns the tokens that may come next, or an empty set if any may."""

    def forced(self) -> Sequence[int]:
        """Returns the tokens that must come next, which then need no sampling."""


class ConstrainedEngine:
    """Wraps an engine for one reply. Each job must continue from all that earlier jobs yielded."""

    def __init__(self, engine: Engine, constraint: Constraint, device: str) -> None:
        self.name = engine.name
        self._engine, self._constraint = engine, constraint
        self._worth_stopping = WORTH_STOPPING[device]
        self._required = NO_TOKENS  # if it holds any, the engine must go on with one of them

    def generate(self, job: Job, cache: KVCache) -> Generator[Pass, None, None]:
        """Generates as any engine does, except that forced tokens may run past the cache's end.

        A pass that adds no token is left out, and its time counts in the next one.
        """
        self._required = self._required or job.first_tokens
        written: list[int] = []
        restarted: float | None = None
        while True:
            launch = replace(
                job,
                prompt=(*job.prompt, *written),
                max_tokens=job.max_tokens - len(written),
                first_tokens=self._required,
                script=job.script[len(written) :],
            )
            with closing(self._engine.generate(launch, cache)) as passes:
                for step in passes:
                    if step.tokens and restarted:
                        step = replace(step, seconds=time.perf_counter() - restarted)  # noqa: PLW2901
                        restarted = None
                    kept = self._allowed_start(step.tokens)
                    written += kept
                    if step.tokens and (kept != step.tokens or self._should_stop(job, kept)):
                        break
                    yield step
                else:
                    return
                restarted = time.perf_counter()
            cache.truncate(len(job.prompt) + len(written) - 1)
            forced = self._take_forced(job, job.max_tokens - len(written))
            written += forced
            if not forced and kept != step.tokens:
                self._required = self._constraint.allowed()
            if kept or forced:
                yield replace(step, tokens=kept + forced, forced=len(forced))
            else:
                restarted -= step.seconds
            full = len(job.prompt) + len(written) >= job.final_length(cache.capacity)
            if full or (forced and forced[-1] in job.stop_tokens):
                return

    def _allowed_start(self, tokens: tuple[int, ...]) -> tuple[int, ...]:
        """Takes tokens up to the first that isn't allowed, or that begins a long forced run."""
        constraint = self._constraint
        for count, token in enumerate(tokens):
            if len(constraint.forced()) < LONG_RUN and constraint.advance(token):
                self._required = NO_TOKENS
            elif self._required:
                raise InferenceError(
                    "internal_error",
                    "The model gave no usable scores. Its weights may be damaged, or overflow in "
                    "this --dtype.",
                )
            else:
                return tokens[:count]
        return tokens

    def _should_stop(self, job: Job, kept: tuple[int, ...]) -> bool:
        """Returns whether the tokens that are forced next are quicker to add than to wait for."""
        forced = self._constraint.forced()
        if not forced or kept[-1] in job.stop_tokens:
            return False
        return len(forced) >= self._worth_stopping or forced[0] in job.stop_tokens

    def _take_forced(self, job: Job, most: int) -> tuple[int, ...]:
        run: list[int] = []
        while len(run) < most and (forced := self._constraint.forced()):
            run.append(forced[0])
            self._constraint.advance(run[-1])
            if run[-1] in job.stop_tokens:
                break
        return tuple(run)
