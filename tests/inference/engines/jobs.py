"""Short ways to run an engine, and the inputs that the tests give it."""

import random

from inference.engines.cache import KVCache
from inference.engines.drafting.drafter import Drafter
from inference.engines.protocol import Drafting


def random_tokens(count, vocab, seed=0):
    return tuple(random.Random(seed).choices(range(vocab), k=count))


def tokens_of(passes):
    return tuple(token for step in passes for token in step.tokens)


def poisoned_cache(engine, capacity):
    cache = KVCache(engine.model.weights, capacity)
    cache.entries.fill_(float("nan"))
    return cache


def run(engine, job, capacity=512):
    """The job's passes, on a fresh cache."""
    return list(engine.generate(job, poisoned_cache(engine, capacity)))


def drafted_passes(job, reply, drafting, capacity=4096):
    """Each pass's draft and tokens, were `reply` what the model wrote."""
    drafter = Drafter(job, capacity, drafting)
    while reply:
        draft = drafter.propose()
        assert len(draft.tokens) < len(reply)
        node, count = 0, 1
        while (node := draft.child(node, reply[count - 1])) is not None:
            count += 1
        drafter.accept(reply[:count])
        yield draft, reply[:count]
        reply = reply[count:]


def draft_lengths(job, reply, costs):
    return [len(draft.tokens) for draft, _ in drafted_passes(job, reply, Drafting(costs))]


def edited(tokens, vocab, every, seed=0):
    """The tokens with a replacement, an insertion or a deletion after about every `every`."""
    rng, result = random.Random(seed), []
    for token in tokens:
        kind = rng.randrange(3 * every)
        changes = {0: [], 1: [rng.randrange(vocab)], 2: [token, rng.randrange(vocab)]}
        result += changes.get(kind, [token])
    return tuple(result)
