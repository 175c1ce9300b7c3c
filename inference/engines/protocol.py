"""What the worker and the benchmark ask of an engine."""

from array import array
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from inference.engines.cache import KVCache
from inference.engines.drafting.table import DraftTable
from inference.engines.token_set import NO_TOKENS, TokenSet
from inference.errors import InferenceError
from inference.request import Sampling


@dataclass(frozen=True)
class Job:
    """One slice of a request, in token ids."""

    prompt: tuple[int, ...]
    max_tokens: int
    sampling: Sampling = field(default_factory=Sampling)
    stop_tokens: frozenset[int] = frozenset()
    first_tokens: TokenSet = NO_TOKENS  # what a Constraint allows first, or else empty
    prediction: tuple[int, ...] = ()  # a text that the reply is expected to resemble
    sources: Sequence[int] = ()  # more text to draft from. An `array` is quickest at each launch
    drafts: bool = True
    short_chunks: bool = False  # reads its prompt more slowly, but can be stopped sooner
    # For benchmarks: a recorded reply. Each token is sampled as usual, and then replaced by it.
    script: tuple[int, ...] = ()

    def check(self, vocab: int, capacity: int) -> None:
        """Refuses what would read or write outside a tensor."""
        if not self.prompt or self.max_tokens < 1:
            raise InferenceError("invalid_request", "A job needs a prompt, and room for one token.")
        if len(self.prompt) > capacity:
            raise InferenceError(
                "prompt_too_long",
                f"This prompt has {len(self.prompt):,} tokens and the model holds {capacity:,}. "
                "Shorten it, or start with a model that holds more.",
            )
        if 0 < len(self.script) < self.max_tokens:
            raise InferenceError("invalid_request", "A script must be as long as the reply.")
        lists = self.prompt, self.prediction, self.script, self.sources
        if not all(_are_below(ids, vocab) for ids in lists) or self.first_tokens.end > vocab:
            raise InferenceError("invalid_request", f"Token ids must be from 0 to {vocab - 1}.")

    def final_length(self, capacity: int) -> int:
        """Prompt and reply together, if no stop token comes. The last token isn't cached."""
        return min(len(self.prompt) + self.max_tokens, capacity + 1)


def _are_below(ids: Sequence[int], vocab: int) -> bool:
    """Returns whether all are from 0 to `vocab` - 1. Each launch waits for it, so it is in C."""
    try:
        return not ids or bool(np.frombuffer(array("i", ids), np.uint32).max() < vocab)
    except OverflowError:
        return False


@dataclass(frozen=True)
class Pass:
    """One pass over the weights."""

    tokens: tuple[int, ...]  # what it added to the reply: nothing, for a chunk of a long prompt
    width: int  # the tokens that it read, drafts included
    positions: int  # the cache entries that it attended to, its own included
    seconds: float  # since the pass before it ended, or since the job began
    experts: int = 0  # that it read, over all layers, if the engine counts them
    foreseen: int = 0  # of its first token's experts, those that were guessed ahead of the router
    forced: int = 0  # of its tokens, the last ones, which a Constraint added without sampling


@dataclass(frozen=True)
class Draft:
    """A tree of guesses. Its root, node 0, is the newest token, and guess i is node i + 1."""

    tokens: tuple[int, ...] = ()
    parents: tuple[int, ...] = ()  # the earlier node that each follows. Siblings' tokens differ

    @classmethod
    def chain(cls, tokens: Sequence[int]) -> "Draft":
        return cls(tuple(tokens), tuple(range(len(tokens))))

    @property
    def branches(self) -> bool:
        return self.parents != tuple(range(len(self.tokens)))

    def child(self, node: int, token: int) -> int | None:
        """Returns the node that guesses `token` after `node`, if there is one."""
        guesses = enumerate(zip(self.parents, self.tokens, strict=True), start=1)
        return next((index for index, guess in guesses if guess == (node, token)), None)


@dataclass(frozen=True)
class Drafting:
    """What an engine tells a proposer about itself."""

    pass_costs: Sequence[int]  # of a pass over 1, 2, ... tokens. Their number limits a draft
    table: DraftTable | None = None
    branch_until: int = 0  # a draft may branch while prompt and reply are shorter than this


class Proposer(Protocol):
    """Gives each pass of one job its drafts. They decide how long the reply takes, not its text."""

    def propose(self) -> Draft:
        """Returns guesses at the next tokens: fewer than the job has left, and maybe none."""

    def accept(self, tokens: Sequence[int]) -> None:
        """Takes the tokens that a pass wrote. All but the last were proposed."""


ProposerFactory = Callable[[Job, int, Drafting], Proposer]  # the number is the cache's capacity


class Engine(Protocol):
    name: str

    def generate(self, job: Job, cache: KVCache) -> Generator[Pass, None, None]:
        """Writes the reply, reusing what the cache shares with the prompt.

        It ends after a stop token, which it yields, or at `job.final_length`. Closing the generator
        cancels the job. However it ends, `cache.tokens` is a prefix of the prompt and the tokens
        yielded, and the device is idle.
        """


class DraftingEngine(Engine, Protocol):
    pass_costs: Sequence[int]  # of a pass over 1, 2, ... tokens. Their number limits a draft
    draft_table: DraftTable | None  # another thread may set it, for the jobs that start later
