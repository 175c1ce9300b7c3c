import pytest
import torch

from inference.bench.shapes import seeded_weights, shape
from inference.engines.drafter import Drafter
from inference.engines.protocol import Job
from inference.engines.reference.model import Model
from inference.engines.torch_engine import TorchEngine
from tests.inference.engines.jobs import draft_lengths, random_tokens, run, tokens_of

CHEAP = range(1000, 1160, 10)
PROMPT = tuple(range(1000, 1030))
ORIGINAL = tuple(range(200))


def replay(reply, prompt=PROMPT, prediction=ORIGINAL, costs=CHEAP):
    return draft_lengths(Job(prompt, len(reply), prediction=prediction), reply, costs)


@pytest.mark.parametrize("prompt", [PROMPT, PROMPT[:1]])
def test_it_follows_the_prediction_from_the_first_token(prompt):
    assert replay(ORIGINAL[:160], prompt) == [15] * 10


@pytest.mark.parametrize(
    "reply",
    [
        (*ORIGINAL[:70], 900, 901, 902, *ORIGINAL[70:]),
        ORIGINAL[:70] + ORIGINAL[95:],
        (*ORIGINAL[:70], 900, *ORIGINAL[71:]),
    ],
    ids=["insertion", "deletion", "renaming"],
)
def test_it_finds_its_place_again(reply):
    assert len(replay(reply)) <= len(reply) / 16 + 6


def test_among_equal_matches_it_takes_the_next_in_order():
    twice = (*range(10, 30), 5, 1, *range(30, 50), 5, 2, *range(50, 70), 5, 3)
    drafter = Drafter(Job(PROMPT, 99, prediction=twice), 4096, CHEAP)
    for tokens in (twice[:16], twice[16:32], (900,), (5,)):
        drafter.propose()
        drafter.accept(tokens)
    assert drafter.propose()[0] == 2


def test_it_copies_from_the_prompt_and_from_its_own_reply():
    assert len(replay(ORIGINAL, prompt=ORIGINAL + PROMPT, prediction=())) < 20
    assert len(replay((1, 2, 3) * 60, prediction=())) < 20


def test_sources_are_copied_only_once_the_reply_matches_them():
    drafted = draft_lengths(Job(PROMPT, 200, sources=ORIGINAL), ORIGINAL, CHEAP)
    assert drafted[0] == 0
    assert len(drafted) < 20


def test_a_draft_ends_with_the_prediction():
    assert replay(ORIGINAL[:40], prediction=ORIGINAL[:5])[0] == 5


def test_it_stops_drafting_where_drafts_do_not_pay():
    assert not any(replay(ORIGINAL, prediction=(), costs=CHEAP))
    assert not any(replay(ORIGINAL, costs=range(1000, 17000, 1000)))
    drafted = replay(random_tokens(2000, 300), prediction=(), costs=range(1000, 2600, 100))
    assert sum(drafted[:300]) > 5
    assert sum(drafted[1000:]) < 100


class Recital:
    """A Proposer that knows a text, and offers its next three tokens."""

    def __init__(self, text):
        self.text = text

    def propose(self):
        return list(self.text[:-1][:3])

    def accept(self, tokens):
        self.text = self.text[len(tokens) :]


def test_another_proposer_changes_the_passes_and_not_the_reply():
    sizes = shape((32, 32, 1), (2, 1, 16), 2000)
    model = Model(seeded_weights(sizes, torch.device("cpu"), torch.float32), 64)
    job = Job(PROMPT, 12)
    reply = tokens_of(run(TorchEngine(model), job, 64))
    for text, passes in ((reply, 4), (PROMPT[:12], 12)):
        ran = run(TorchEngine(model, CHEAP, lambda *_, text=text: Recital(text)), job, 64)
        assert (tokens_of(ran), len(ran)) == (reply, passes)
