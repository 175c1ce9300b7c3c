"""Sampling as a pure function of the logits, the seed and the tokens so far.

It is Gumbel-max with a counter-based generator, so checking a draft consumes no randomness, and a
drafted token is right exactly when it equals the sampled one. The kernel's twin is sample.cuh.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from inference.engines.token_set import NO_TOKENS, TokenSet
from inference.request import Sampling

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
COLDEST = 1e-5  # below this temperature the scaled logits could overflow, so sampling is greedy
LIKELY_NUCLEUS = 256  # tokens


def _scramble(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def noise_key(seed: int) -> int:
    return int(_scramble(np.array([seed % 2**64], dtype=np.uint64) + GOLDEN_RATIO)[0])


def gumbel_noise(seed: int, position: int, ids: NDArray[np.int64]) -> NDArray[np.float32]:
    """Returns the noise that each of `ids` gets as a candidate for `position`."""
    counters = np.uint64(position << 32) + ids.astype(np.uint64)
    bits = _scramble(np.uint64(noise_key(seed)) + counters * GOLDEN_RATIO) >> np.uint64(32)
    # Floats are densest near 0, so that end is mapped to the large noise that decides the winner.
    uniform = np.minimum((bits.astype(np.float32) + 0.5) * 2.0**-32, np.float32(1 - 2.0**-24))
    return -np.log(-np.log1p(-uniform))


def penalise(logits: Tensor, history: Sequence[int], sampling: Sampling) -> Tensor:
    """Applies the repetition penalty over all of `history`, and the other two over the reply."""
    if (penalty := sampling.repetition_penalty) != 1:
        seen = torch.from_numpy(np.fromiter(set(history), np.int64)).to(logits.device)
        values = logits[seen]
        lowered = torch.where(values > 0, values / penalty, values * penalty)
        logits = logits.index_put((seen,), lowered)
    if sampling.presence_penalty or sampling.frequency_penalty:
        reply = torch.from_numpy(np.array(history[sampling.reply_start :], np.int64))
        written, counts = (part.to(logits.device) for part in reply.unique(return_counts=True))
        cost = sampling.presence_penalty + sampling.frequency_penalty * counts.to(logits.dtype)
        logits = logits.index_put((written,), logits[written] - cost)
    return logits


def candidates(scores: Tensor, sampling: Sampling) -> Tensor:
    """Returns the ids that top-k, then top-p, then min-p keep. Ties stay or go together."""
    kept = torch.arange(len(scores), device=scores.device)
    if 0 < sampling.top_k < len(scores):
        kept = kept[scores >= scores.topk(sampling.top_k).values[-1]]
    if sampling.top_p < 1:
        kept = kept[scores[kept] >= _least_in_nucleus(scores[kept], sampling.top_p)]
    if sampling.min_p > 0:
        kept = kept[scores[kept] >= scores.max() + math.log(sampling.min_p)]
    return kept


def _least_in_nucleus(scores: Tensor, top_p: float) -> Tensor:
    """Returns the lowest score that top-p keeps."""
    # Sorting a vocabulary takes milliseconds on a CPU, and its head is nearly always enough.
    total = scores.double().logsumexp(0)
    for count in (min(LIKELY_NUCLEUS, len(scores)), len(scores)):
        ranked = scores.topk(count).values
        short = (ranked.double() - total).exp().cumsum(0) < top_p
        if not short[-1]:
            break
    return ranked[short[:-1].sum()]


def sample(
    logits: Tensor, history: Sequence[int], sampling: Sampling, among: TokenSet = NO_TOKENS
) -> int:
    """Returns the token after `history`, from `among` unless that is empty. logits: [vocab]."""
    if among:
        allowed = torch.from_numpy(among.flags(len(logits))).to(logits.device)
        logits = logits.where(allowed, -torch.inf)
    logits = penalise(logits, history, sampling)
    if sampling.temperature < COLDEST:
        return int(logits.argmax())
    scores = logits / sampling.temperature
    kept = candidates(scores, sampling)
    ids = kept.cpu().numpy()
    noisy = scores[kept].cpu().numpy() + gumbel_noise(sampling.seed, len(history), ids)
    return int(ids[noisy.argmax()])
