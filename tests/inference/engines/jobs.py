"""Short ways to run an engine, and the inputs that the tests give it."""

import random

from inference.engines.cache import KVCache
from inference.engines.drafter import Drafter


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


def draft_lengths(job, reply, costs):
    """The length of each pass's draft, were `reply` what the model wrote."""
    drafter, drafted = Drafter(job, 4096, costs), []
    while reply:
        draft = drafter.propose()
        assert len(draft) < len(reply)
        count = 1 + next((i for i, guess in enumerate(draft) if guess != reply[i]), len(draft))
        drafter.accept(reply[:count])
        drafted.append(len(draft))
        reply = reply[count:]
    return drafted


def edited(tokens, vocab, every, seed=0):
    """The tokens with a replacement, an insertion or a deletion after about every `every`."""
    rng, result = random.Random(seed), []
    for token in tokens:
        kind = rng.randrange(3 * every)
        changes = {0: [], 1: [rng.randrange(vocab)], 2: [token, rng.randrange(vocab)]}
        result += changes.get(kind, [token])
    return tuple(result)
