"""What every engine promises. The monokernel's half needs a GPU."""

from array import array
from collections import Counter
from dataclasses import replace

import pytest
import torch

from inference.bench.shapes import seeded_weights
from inference.engines.constrained import ConstrainedEngine
from inference.engines.cpu.compiler import library
from inference.engines.cpu.model import CpuModel
from inference.engines.monokernel.plan import Card
from inference.engines.protocol import Job
from inference.engines.reference.model import Model
from inference.engines.token_set import TokenSet
from inference.engines.torch_engine import TorchEngine
from inference.errors import InferenceError
from inference.models.architecture import LayerSpec
from inference.request import Sampling
from tests.inference.engines.jobs import edited, poisoned_cache, random_tokens, run, tokens_of
from tests.inference.engines.monokernel.variants import BFLOAT16, INT8, SMALL, plan_for

SIZES = SMALL["small-biased"][0]
# The CPU's engines have their own tests of shapes, and these take thousands of passes.
CPU_SIZES = replace(SIZES, hidden=128, layers=(LayerSpec(128),) * 2)
PROMPT = random_tokens(20, SIZES.vocab)
ROUNDING = 0.15  # by which two ways to the same logit may differ
WARM = Sampling(temperature=1.5, seed=7)
MONOKERNEL = pytest.param("monokernel-small-biased", marks=pytest.mark.gpu)
SAMPLINGS = {
    "greedy": Sampling(repetition_penalty=2),
    "sampled": WARM,
    "filtered": Sampling(1.5, top_k=40, top_p=0.95, repetition_penalty=1.1, seed=3),
    "penalised": Sampling(
        1.5, min_p=0.02, presence_penalty=0.7, frequency_penalty=0.4, reply_start=len(PROMPT)
    ),
}


@pytest.fixture(
    scope="module",
    params=[
        "torch",
        "cpu",
        "cpu-int8",
        MONOKERNEL,
    ],
)
def engine(request):
    if request.param == "torch":
        weights = seeded_weights(CPU_SIZES, torch.device("cpu"), torch.float32)
        return TorchEngine(Model(weights, 2048), range(1000, 1160, 10))
    if request.param.startswith("cpu"):
        precision = INT8 if request.param.endswith("int8") else BFLOAT16
        weights = seeded_weights(CPU_SIZES, torch.device("cpu"), precision)
        model = CpuModel(weights, 2048, library())
        return TorchEngine(model, range(1000, 1160, 10))
    plan = plan_for("small-biased", Card.of(request.getfixturevalue("gpu")))
    return request.getfixturevalue("build_engine")(plan)


@pytest.fixture(params=SAMPLINGS)
def job(request):
    return Job(PROMPT, 80, SAMPLINGS[request.param], drafts=False)


def test_it_writes_max_tokens_one_to_a_pass(engine, job):
    passes = [step for step in run(engine, job) if step.tokens]
    assert [len(step.tokens) for step in passes] == [1] * 80
    assert [step.positions for step in passes] == list(range(20, 100))
    assert all(step.seconds > 0 for step in passes)


def test_the_seed_decides_the_sample(engine):
    first, again, other = (
        tokens_of(run(engine, Job(PROMPT, 20, replace(WARM, seed=seed)))) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_drafts_save_passes_and_change_nothing(engine, job):
    plain = tokens_of(run(engine, job))
    passes = run(engine, replace(job, drafts=True, prediction=edited(plain, SIZES.vocab, 20)))
    assert tokens_of(passes) == plain
    assert len(passes) < 40


def test_drafts_come_from_the_sources_too(engine):
    job = Job(PROMPT, 80, WARM)
    plain = run(engine, job)
    passes = run(engine, replace(job, sources=array("i", (*range(50), *tokens_of(plain), 7))))
    assert tokens_of(passes) == tokens_of(plain)
    assert len(passes) < 20 < 60 < len(plain)


@pytest.mark.parametrize(
    "penalties",
    [
        {"presence_penalty": 2},
        {"frequency_penalty": 0.6},
        {"presence_penalty": -2, "frequency_penalty": 0.5},
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.7, "presence_penalty": 0.3, "frequency_penalty": 0.3},
    ],
)
def test_penalties_lower_the_logits_as_they_are_defined(engine, penalties):
    """Repetition counts the prompt too, as in `transformers`. The others only the reply."""
    free = tokens_of(run(engine, Job(PROMPT, 40)))
    prompt = (*PROMPT, *free, *PROMPT)  # so that the prompt holds tokens that the model likes
    sampling = Sampling(**penalties, reply_start=len(prompt))
    reply = tokens_of(run(engine, Job(prompt, 60, sampling)))
    assert reply != tokens_of(run(engine, Job(prompt, 60)))
    states = engine.model.forward([*prompt, *reply[:-1]], poisoned_cache(engine, 512))
    for at, logits in enumerate(engine.model.logits(states[-60:]).tolist()):
        for token in {*prompt, *reply[:at]}:
            logits[token] *= sampling.repetition_penalty ** (-1 if logits[token] > 0 else 1)
        for token, count in Counter(reply[:at]).items():
            logits[token] -= sampling.presence_penalty + count * sampling.frequency_penalty
        assert logits[reply[at]] > max(logits) - ROUNDING


class Hurdles:
    """A Constraint that forces a short run and a long one, and elsewhere allows every third id."""

    FORCED = (range(10, 13), range(25, 37))

    def __init__(self):
        self.at = 0

    def forced(self):
        return next((range(self.at, run.stop) for run in self.FORCED if self.at in run), ())

    def allowed(self):
        return TokenSet.of(self.forced()[:1] or range(self.at % 3, SIZES.vocab, 3))

    def advance(self, token):
        allowed = token in self.allowed()
        self.at += allowed
        return allowed


def test_a_constraint_keeps_the_free_choice_or_else_filters_among_its_own(engine, job):
    """The rule of steering.py, worked out a token at a time."""
    rules, hurdles, reply, cache = Counter(), Hurdles(), (), poisoned_cache(engine, 512)
    while len(reply) < 45:
        free = replace(job, prompt=PROMPT + reply, max_tokens=1)
        choices = {
            "forced": hurdles.forced(),
            "free": tokens_of(engine.generate(free, cache)),
            "masked": tokens_of(
                engine.generate(replace(free, first_tokens=hurdles.allowed()), cache)
            ),
        }
        rule = next(rule for rule, ids in choices.items() if ids and hurdles.advance(ids[0]))
        rules[rule] += 1
        reply += (choices[rule][0],)
    assert min(rules[rule] for rule in choices) >= 3

    for device, drafts, most in (("cpu", False, 45), ("cuda", True, 45), ("cpu", True, 4)):
        steering, written = ConstrainedEngine(engine, Hurdles(), device), ()
        cache.truncate(0)
        while left := min(45 - len(written), most):  # in slices of at most that
            onward = replace(job, prompt=PROMPT + written, max_tokens=left, drafts=drafts)
            onward = replace(onward, prediction=reply[len(written) :])
            written += tokens_of(steering.generate(onward, cache))
        assert written == reply


def test_an_end_inside_a_draft(engine, job):
    plain = tokens_of(run(engine, job))
    drafting = replace(job, drafts=True, prediction=plain)
    step = len(SAMPLINGS) if engine.name == "torch" else 1  # the samplings share the lengths out
    for length in range(1 + [*SAMPLINGS.values()].index(job.sampling) % step, 36, step):
        cut = plain[: plain.index(plain[length - 1]) + 1]
        assert tokens_of(run(engine, replace(drafting, stop_tokens=frozenset(cut[-1:])))) == cut
        assert tokens_of(run(engine, replace(drafting, max_tokens=length))) == plain[:length]
        assert tokens_of(run(engine, drafting, len(PROMPT) + length - 1)) == plain[:length]


@pytest.mark.parametrize("length", [1, 20, 100])
def test_only_the_first_token_is_held_to_first_tokens(engine, job, length):
    job = replace(job, prompt=random_tokens(length, SIZES.vocab), max_tokens=12)
    free = tokens_of(run(engine, job))
    for allowed in ({0}, {SIZES.vocab - 1, 31, 32}, set(range(SIZES.vocab)) - set(free)):
        held = replace(job, first_tokens=TokenSet.of(allowed))
        first, *rest = reply = tokens_of(run(engine, held))
        assert first in allowed
        onward = replace(job, prompt=(*job.prompt, first), max_tokens=11)
        cache = poisoned_cache(engine, 512)
        list(engine.generate(replace(held, max_tokens=1), cache))
        assert list(tokens_of(engine.generate(onward, cache))) == rest
        # With the prompt cached, a draft comes in the very pass that writes the first token.
        assert (
            tokens_of(engine.generate(replace(held, drafts=True, prediction=reply), cache)) == reply
        )
    if not (job.sampling.top_k or job.sampling.min_p):  # or the cut would fall elsewhere
        assert tokens_of(run(engine, replace(job, first_tokens=TokenSet.of({free[0], 5})))) == free


def test_a_one_token_prompt_fills_the_cache(engine):
    cache = poisoned_cache(engine, 150)
    reply = tokens_of(engine.generate(Job((5,), 10**9, WARM), cache))
    assert cache.tokens == [5, *reply[:-1]]
    assert len(reply) == 150
    assert cache.entries.isfinite().all()


def test_a_cancelled_reply_resumes_as_if_it_had_not_been(engine, job):
    whole = tokens_of(run(engine, job))
    cache = poisoned_cache(engine, 512)
    passes = engine.generate(replace(job, drafts=True, prediction=whole), cache)
    head = tokens_of(next(passes) for _ in range(3))
    passes.close()
    assert cache.tokens == [*PROMPT, *head[:-1]]
    rest = engine.generate(replace(job, prompt=PROMPT + head, max_tokens=80 - len(head)), cache)
    assert head + tokens_of(rest) == whole


def test_only_what_the_cache_lacks_is_read(engine):
    long = random_tokens(1300, SIZES.vocab)
    cache = poisoned_cache(engine, 2048)
    assert sum(step.width for step in engine.generate(Job(long, 1), cache)) == 1300
    changed = Job((*long[:1290], 1, 2, 3), 1)
    assert [step.width for step in engine.generate(changed, cache)] == [3]
    assert cache.tokens == list(changed.prompt)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Job((), 5), "needs a prompt"),
        (Job(PROMPT, 0), "room for one token"),
        (Job((1, SIZES.vocab), 5), "from 0 to 1000"),
        (Job((1, 2), 5, prediction=(-1,)), "from 0 to 1000"),
        (Job((1, 2), 5, sources=(3, SIZES.vocab)), "from 0 to 1000"),
        (Job((1, 2), 5, first_tokens=TokenSet.of({SIZES.vocab})), "from 0 to 1000"),
        (Job((1,) * 513, 5), "513 tokens and the model holds 512"),
    ],
)
def test_a_job_that_would_leave_its_tensors_is_refused(engine, bad, cause):
    with pytest.raises(InferenceError, match=cause):
        run(engine, bad)


@pytest.mark.parametrize("engine", ["cpu-int8", MONOKERNEL], indirect=True)  # the two samplers
@pytest.mark.parametrize(
    "sampling", [Sampling(0.8), Sampling(1.2, top_k=12, top_p=0.8), Sampling(1.2, min_p=0.1)]
)
def test_samples_have_the_models_distribution(engine, sampling):
    """Against probabilities worked out here, by a chi-squared test that is wrong once in 10,000."""
    model, draws = engine.model, 2000
    cache = poisoned_cache(engine, 64)
    logits = model.logits(model.forward(PROMPT, cache))[-1]
    if engine.name == "monokernel":  # its own rounding decides who is just inside the cut
        list(engine.generate(Job(PROMPT, 1), cache))
        logits = engine.scores[0]
    scores = logits.cpu().double() / sampling.temperature
    ranked, ids = scores.sort(descending=True)
    chances = ranked[: sampling.top_k or None].softmax(0)
    chances = chances[chances.cumsum(0) - chances < sampling.top_p]
    chances = chances[chances >= sampling.min_p * chances[0]]
    expected = torch.zeros_like(scores).index_put((ids[: len(chances)],), chances / chances.sum())
    jobs = (Job(PROMPT, 1, replace(sampling, seed=seed)) for seed in range(draws))
    drawn = torch.tensor([tokens_of(engine.generate(job, cache))[0] for job in jobs])
    counts = drawn.bincount(minlength=len(scores)).double()
    assert not counts[expected == 0].any()

    common = expected * draws >= 10
    observed, wanted = (
        torch.cat([values[common], values[~common].sum()[None]])
        for values in (counts, expected * draws)
    )
    statistic = ((observed - wanted) ** 2 / wanted)[wanted > 0].sum()
    freedom = (wanted > 0).sum() - 1
    assert freedom >= 3
    assert torch.special.gammaincc(freedom / 2, statistic / 2) > 1e-4
