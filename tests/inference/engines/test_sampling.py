import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from inference.engines.sampling import candidates, penalise, sample
from inference.engines.token_set import TokenSet
from inference.request import Sampling

LOGITS = torch.randn(5000, generator=torch.Generator().manual_seed(0)) * 3


@pytest.mark.parametrize("top_k", [0, 1, 20, 4999, 10**6])
@pytest.mark.parametrize("top_p", [1e-6, 0.5, 0.95, 1.0])
@pytest.mark.parametrize("min_p", [0, 0.05, 1])
def test_it_keeps_the_tokens_that_transformers_keeps(top_k, top_p, min_p):
    theirs = TopKLogitsWarper(top_k or len(LOGITS))(None, LOGITS[None])
    theirs = TopPLogitsWarper(top_p)(None, theirs)[0] if top_p < 1 else theirs[0]
    theirs = MinPLogitsWarper(min_p)(None, theirs[None])[0]
    kept = candidates(LOGITS, Sampling(1, top_k, top_p, min_p=min_p))
    assert kept.tolist() == theirs.isfinite().nonzero().ravel().tolist()


@pytest.mark.parametrize("cut", [{"top_k": 3}, {"top_p": 0.7}, {"min_p": 0.3}])
def test_under_a_mask_the_filters_rank_only_the_allowed_tokens(cut):
    logits = torch.tensor([9, 0, 9, -0.1, 9, -0.2, 9, -2, -2])
    among = TokenSet.of([1, 3, 5, 7, 8])
    drawn = {sample(logits, [0], Sampling(1, **cut, seed=seed), among) for seed in range(200)}
    assert drawn == {1, 3, 5}


def test_it_penalises_as_transformers_does():
    history = [3, 4, 4, 5, 6, 7, 3]
    theirs = RepetitionPenaltyLogitsProcessor(1.3)(torch.tensor([history]), LOGITS[None])[0]
    assert torch.equal(penalise(LOGITS, history, Sampling(repetition_penalty=1.3)), theirs)


def test_each_position_gets_new_noise():
    flat = torch.zeros(5000)
    assert len({sample(flat, [0] * length, Sampling(1)) for length in range(1, 51)}) > 45


@pytest.mark.parametrize("temperature", [0, 1e-300, 1e-4])
def test_a_temperature_near_zero_is_greedy(temperature):
    assert sample(LOGITS, [0], Sampling(temperature)) == LOGITS.argmax()
