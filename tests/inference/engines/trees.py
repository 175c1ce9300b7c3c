"""A check that the engines which take trees of drafts share."""

from dataclasses import replace

import numpy as np
import torch

from inference.engines.drafting.counting import count_table
from inference.engines.drafting.table import DraftTable
from inference.engines.protocol import Drafting, Job
from inference.request import Sampling
from tests.inference.engines.jobs import (
    drafted_passes,
    edited,
    poisoned_cache,
    random_tokens,
    tokens_of,
)

COSTS = range(1000, 1640, 40)


def table_of(files, vocab):
    return DraftTable(count_table([np.array(ids, np.uint32) for ids in files], 1 << 14), vocab)


def misleading_table(reply, vocab):
    """Knows the reply, but often prefers something else, so that the right path has gaps."""
    decoys = [edited(reply, vocab, every=3, seed=seed) for seed in range(2)]
    return table_of([reply, reply, *decoys[:1] * 3, *decoys[1:] * 2], vocab)


def assert_trees_change_no_bit(engine, prompt_length, **sampling):
    """The cache shows every layer's bits, and the reply what was sampled at each node."""
    vocab = engine.model.sizes.vocab
    warm = Sampling(1.5, repetition_penalty=1.2, frequency_penalty=0.3, **sampling)
    job = Job(random_tokens(prompt_length, vocab), 90, warm, drafts=False)
    cache = poisoned_cache(engine, prompt_length + job.max_tokens)
    list(engine.generate(replace(job, max_tokens=1), cache))
    reply = tokens_of(engine.generate(job, cache))
    tokens, entries = list(cache.tokens), cache.entries[..., :-1, :].view(torch.uint8).clone()

    cache.truncate(prompt_length - 1)
    cache.entries[..., prompt_length - 1 :, :] = float("nan")
    table, job = misleading_table(reply, vocab), replace(job, drafts=True)
    engine.draft_table, engine.pass_costs = table, COSTS
    passes = list(engine.generate(job, cache))
    assert tokens_of(passes) == reply
    assert cache.tokens == tokens
    assert torch.equal(cache.entries[..., :-1, :].view(torch.uint8), entries)

    twin = list(drafted_passes(job, reply, Drafting(COSTS, table, 1 << 20), cache.capacity))
    assert [(step.width, step.tokens) for step in passes] == [
        (1 + len(draft.tokens), written) for draft, written in twin
    ]
    assert sum(draft.tokens[: len(kept) - 1] != kept[:-1] for draft, kept in twin) > 3
