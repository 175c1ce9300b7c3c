"""Guesses the next tokens by copying from the job's texts, and from the reply so far.

It copies from the place whose preceding tokens match the reply's end for longest. Among equals it
takes the first after the anchor, where the last long copy ended. So it follows an original in
order, and finds its place again a token or two after an insertion, a deletion or a renaming.

It learns how often a match of each length goes on. The arithmetic is in integers, so that
copy.cuh makes exactly the same choices.
"""

from array import array
from collections.abc import Sequence
from itertools import cycle, islice, takewhile

import numpy as np
from numpy.typing import NDArray

from inference.engines.protocol import Job

REACH = 16  # matches are compared up to this length
ANCHOR_RUN = 8  # a copy this long moves the anchor
CERTAIN = 4096  # a chance of one
FIRST_TRUST = CERTAIN * 19 // 20  # in a match of full length, before anything is learned
MEMORY = 32  # a trust is a running mean of about this many outcomes, at most
GAP = -1  # no token: a draft ends here


def corpus_before_prompt(job: Job, capacity: int) -> "array[int]":
    """The prediction and the sources, which share the room of one cache.

    The prediction is placed as if it followed the prompt, so that it matches from the start.
    """
    gap = [GAP] * REACH
    corpus = array("i", gap)
    if job.drafts and job.prediction:
        lead = [*gap, *job.prompt[-REACH:]][-REACH:]
        corpus = array("i", [*lead, *job.prediction[:capacity], *gap])
    if job.drafts and (sources := job.sources[: max(capacity - len(corpus), 0)]):
        corpus += array("i", sources) + array("i", gap)
    return corpus


class Copier:
    def __init__(self, job: Job, capacity: int) -> None:
        known = np.asarray(corpus_before_prompt(job, capacity) + array("i", job.prompt))
        self._corpus = np.pad(known, (0, job.final_length(capacity) - len(job.prompt)))
        self._end = len(known)
        self._trust = [CERTAIN * match // (match + 3) for match in range(REACH)] + [FIRST_TRUST]
        self._evidence = list(range(REACH + 1))  # behind each first trust
        self._anchor = REACH
        self._source = self._match = 0

    @property
    def corpus(self) -> NDArray[np.int32]:
        """All that can be copied, ending in the reply so far."""
        return self._corpus[: self._end]

    @property
    def room(self) -> int:
        """How many more tokens the reply may have."""
        return len(self._corpus) - self._end

    @property
    def is_copying(self) -> bool:
        """Whether the last `propose` found a match of the full length."""
        return self._match == REACH

    def propose(self, most: int) -> list[tuple[int, int]]:
        """Returns the tokens after the best match, each with its chance if those before it came."""
        self._source, self._match = self._search()
        if not self._match:
            return []
        # A copy that runs into the end of the reply goes on with what it has just copied.
        guesses = islice(cycle(self.corpus[self._source :][:most].tolist()), most)
        return [
            (guess, self._trust[min(self._match + depth, REACH)])
            for depth, guess in enumerate(takewhile(GAP.__ne__, guesses))
        ]

    def accept(self, tokens: Sequence[int]) -> None:
        """Takes a pass's tokens, and learns from as many as the copy had right and one more."""
        count = len(tokens)
        self._corpus[self._end : self._end + count] = tokens
        self._end += count
        if not self._match:
            return
        copied = self._corpus[self._source : self._source + count].tolist()
        hits = next((i for i in range(count) if copied[i] != tokens[i]), count)
        for i in range(min(hits + 1, count)):
            match = min(self._match + i, REACH)
            old = self._evidence[match]
            self._trust[match] = (self._trust[match] * old + CERTAIN * (i < hits)) // (old + 1)
            self._evidence[match] = min(old + 1, MEMORY)
        if self._match + hits >= ANCHOR_RUN:
            self._anchor = self._source + hits

    def _search(self) -> tuple[int, int]:
        """The best place to copy from, and the length of its match: 0 when there is none."""
        corpus = self.corpus
        # The first token is compared in place, since a long prompt makes gathering slow.
        places = REACH + np.flatnonzero(corpus[REACH - 1 : -1] == corpus[-1])
        places, match = places[corpus[places] != GAP], 1
        if not len(places):
            return 0, 0
        while match < REACH:
            longer = places[corpus[places - 1 - match] == corpus[-1 - match]]
            if not len(longer):
                break
            places, match = longer, match + 1
        onward = places[places >= self._anchor]
        return int(onward[0] if len(onward) else places[-1]), match
