import pytest
import torch

from inference.bench.shapes import seeded_weights, shape
from inference.engines.drafting.drafter import Drafter
from inference.engines.protocol import Draft, Drafting, Job
from inference.engines.reference.model import Model
from inference.engines.torch_engine import TorchEngine
from tests.inference.engines.jobs import (
    draft_lengths,
    drafted_passes,
    random_tokens,
    run,
    tokens_of,
)
from tests.inference.engines.trees import table_of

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
    drafter = Drafter(Job(PROMPT, 99, prediction=twice), 4096, Drafting(CHEAP))
    for tokens in (twice[:16], twice[16:32], (900,), (5,)):
        drafter.propose()
        drafter.accept(tokens)
    assert drafter.propose().tokens[0] == 2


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
    assert any(drafted[:300])
    assert sum(drafted[1000:]) < 100


# After 1 comes 2 in six files and 5 in four. Each goes on in one way only.
FORKED = table_of([(9, 1, 2, 3)] * 6 + [(9, 1, 5, 6)] * 4, 2000)


def first_draft(prompt, costs=CHEAP[:5], branch_until=99):
    return Drafter(Job(prompt, 50), 4096, Drafting(costs, FORKED, branch_until)).propose()


def test_the_table_drafts_text_that_the_prompt_lacks_as_a_tree():
    assert first_draft((9, 1)) == Draft((2, 3, 5, 6), parents=(0, 1, 0, 3))


def test_a_draft_is_a_chain_where_the_engine_takes_no_tree():
    draft = first_draft((9, 1), branch_until=2)
    assert draft.tokens[:2] == (2, 3)
    assert not draft.branches


def test_only_the_guesses_that_pay_are_drafted():
    assert first_draft((9, 1), costs=(1000, 1100, 1200, 1900, 2000)).tokens == (2, 3)
    assert first_draft((9, 1), costs=(1000, 1900, 2800)) == Draft()


def test_the_jobs_own_text_outweighs_the_table():
    assert first_draft((7, 8, 9, 1, 4, 0, 7, 8, 9, 1)).tokens[0] == 4


def test_it_gives_up_on_a_table_that_is_wrong_about_this_text():
    table = table_of([(token, token + 1) for token in range(500)] * 4, 2000)
    drafting = Drafting(range(1000, 2600, 100), table, 4096)

    def widths(reply):
        job = Job((0,), len(reply))
        return [len(draft.tokens) for draft, _ in drafted_passes(job, reply, drafting)]

    misled = widths(tuple(range(2, 500, 2)))
    assert misled[0] > 0
    assert not any(misled[20:])
    assert len(widths(tuple(range(1, 250)))) < 80


def test_one_job_leaves_nothing_that_shapes_the_next():
    drafting, secret = Drafting(CHEAP, FORKED, 4096), (1, 77, 78, 79) * 10
    before = list(drafted_passes(Job((9,), 4), secret[:4], drafting))
    list(drafted_passes(Job((9,), 40), secret, drafting))
    assert list(drafted_passes(Job((9,), 4), secret[:4], drafting)) == before


class Recital:
    """A Proposer that knows a text, and offers its next three tokens."""

    def __init__(self, text):
        self.text = text

    def propose(self):
        return Draft.chain(self.text[:-1][:3])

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
