"""Grows each pass's tree of drafts, the likeliest guess first, for as long as a wider pass pays.

A token's chance comes from the draft table, from where the token before it was last seen in this
job, and from the Copier. The arithmetic is in integers, so that draft.cuh makes the same choices.
Nothing is kept from one job to the next, so one user's text can't shape another's drafts.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence

from inference.engines.drafting.copier import CERTAIN, GAP, REACH, Copier
from inference.engines.drafting.table import ORDERS, WHOLE
from inference.engines.protocol import Draft, Drafting, Job

TREE_WIDTH = 16  # the most tokens in a pass, unless it follows a long copy
RECENT = 512  # tokens, among which the places of a token are looked for
PLACES = 8  # the last so many count
PLACE_WEIGHT = WHOLE // 8  # times m * 2^(m - 1) for a match of m tokens. The table weighs WHOLE
FAITH_PRIOR = CERTAIN // 2
FAITH_MEMORY = 32  # passes


class Drafter:
    """The Proposer that every engine uses by default."""

    def __init__(self, job: Job, capacity: int, drafting: Drafting) -> None:
        self._copier = Copier(job, capacity)
        self._drafting = drafting
        self._length = len(job.prompt)
        # How often the next token was among those foreseen, and how often that was to be expected.
        # On text that is unlike code, the first falls behind and scales every chance down.
        self._came = self._expected = 0
        self._foreseen: dict[int, int] = {}
        self._places: defaultdict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        self._noted = REACH

    def propose(self) -> Draft:
        costs = self._drafting.pass_costs[: self._copier.room]
        copied = self._copier.propose(len(costs) - 1)
        costs = costs if self._copier.is_copying else costs[:TREE_WIDTH]
        contexts = [self._copier.corpus[-ORDERS:].tolist()]  # each node's, ending in its token
        depths: list[int | None] = [0]  # each node's, if it lies on the copy
        parents: list[int] = []
        frontier: list[tuple[int, int, int]] = []  # minus the chance, minus the token, the parent
        chance = expected = best = CERTAIN
        drafted = 0
        self._foreseen = {}
        for node in range(len(costs) - 1):
            if self._length >= self._drafting.branch_until:
                frontier.clear()
            depth = depths[node]
            guess = copied[depth : depth + 1] if depth is not None else []
            for token, its in self._children(contexts[node], guess, is_root=not node).items():
                heapq.heappush(frontier, (-(chance * its // CERTAIN), -token, node))
            if not frontier:
                break
            entry = heapq.heappop(frontier)
            chance, token, parent = -entry[0], -entry[1], entry[2]
            # No later guess is likelier than this one, which bounds what any wider pass can give.
            hopes = enumerate(costs[node + 1 :], start=1)
            if all((expected + chance * n) * costs[drafted] <= best * cost for n, cost in hopes):
                break
            depth = depths[parent]
            on_copy = depth is not None and depth < len(copied) and copied[depth][0] == token
            depths.append(depth + 1 if depth is not None and on_copy else None)
            contexts.append([*contexts[parent][1:], token])
            parents.append(parent)
            expected += chance
            if expected * costs[drafted] > best * costs[node + 1]:
                drafted, best = node + 1, expected
        return Draft(tuple(each[-1] for each in contexts[1 : drafted + 1]), (*parents[:drafted],))

    def accept(self, tokens: Sequence[int]) -> None:
        if self._foreseen:
            self._came += CERTAIN * (tokens[0] in self._foreseen) - self._came // FAITH_MEMORY
            self._expected += sum(self._foreseen.values()) - self._expected // FAITH_MEMORY
        self._copier.accept(tokens)
        self._length += len(tokens)

    def _children(
        self, context: list[int], copied: list[tuple[int, int]], *, is_root: bool
    ) -> dict[int, int]:
        """Returns the chance of each token that may follow. A long copy needs no alternatives."""
        blended = {} if self._copier.is_copying else self._blended(context)
        if is_root:
            self._foreseen = blended
        faith = CERTAIN * (self._came + FAITH_PRIOR) // (self._expected + FAITH_PRIOR)
        faith = min(faith, 2 * faith * faith // CERTAIN, CERTAIN)  # under a half, it falls faster
        chances = {token: its * faith // CERTAIN for token, its in blended.items()}
        for token, trust in copied:  # what the copy is trusted with beyond that, the others lose
            own = chances.get(token, 0)
            left = CERTAIN - max(trust - own, 0)
            chances = {other: its * left // CERTAIN for other, its in chances.items()}
            chances[token] = max(trust, own)
        return chances

    def _blended(self, context: list[int]) -> dict[int, int]:
        table = self._drafting.table
        weights, total = table.followers(context) if table else {}, WHOLE
        for *before, follower in self._recent_places(context[-1]):
            match = next((m for m in range(1, ORDERS) if before[~m] != context[~m]), ORDERS)
            weight = PLACE_WEIGHT * match << match - 1
            weights[follower] = weights.get(follower, 0) + weight
            total += weight
        return {token: CERTAIN * weight // total for token, weight in weights.items()}

    def _recent_places(self, token: int) -> list[list[int]]:
        """Returns the last places of `token`, each as a context that ends in it, and a follower."""
        corpus = self._copier.corpus
        oldest = len(corpus) - RECENT  # of the followers
        first = max(self._noted, oldest)
        new = corpus[first - ORDERS :].tolist()
        for i in range(len(new) - ORDERS):
            if (place := new[i : i + ORDERS + 1])[-1] != GAP:
                self._places[place[-2]].append((first + i, place))
        self._noted = len(corpus)
        return [place for at, place in self._places[token][-PLACES:] if at >= oldest]
