"""A reply that one worker begins and another ends is the reply that one alone would write."""

import itertools

import pytest

from inference import limits
from inference.errors import InferenceError
from inference.events import Delta
from inference.request import Chat, Completion, Edit, Message
from inference.worker.options import Options
from inference.worker.process import Worker
from inference.worker.startup import Runtime
from tests.inference.worker.serving import Answer

CHAT = Chat((Message("user", "Hello"),))
SAMPLED = {"temperature": 3.0, "seed": 4}  # hot enough for parts of characters


@pytest.fixture(autouse=True)
def report_every_pass(monkeypatch):
    monkeypatch.setattr(limits, "DELTA_INTERVAL", 0)


@pytest.mark.parametrize("options", [{}, SAMPLED])
@pytest.mark.parametrize(
    "prompt", [CHAT, Completion("def area(radius):\r\n    ret", ")"), Edit("  a = 1\n", "Rename.")]
)
def test_a_new_worker_for_each_token(ask, with_caches, prompt, options):
    options = options | {"max_tokens": 12}
    free = ask(prompt, **options)
    options |= {"stop": (f"{free.text[2:5]}never",)}  # so that some text is held at a handover
    alone, stream = ask(prompt, **options), ask.submit(prompt, **options)

    def stop_after_a_token(passes):
        for step in passes:
            if step.tokens and next(written) > 2:  # the first may only retype the prompt's end
                ask.broker.closing.set()
            yield step

    written, takers = itertools.count(1), 0
    while ask.serve_next(stop_after_a_token):
        ask.runtime, takers = with_caches(1), takers + 1
        ask.broker.closing.clear()
    answer = Answer.of(stream)
    assert takers >= len(alone.tokens) - 2 > 1
    assert (answer.text, answer.tokens) == (alone.text, alone.tokens)
    assert answer.ending.finish_reason == alone.ending.finish_reason
    assert answer.ending.stats.output_tokens == len(alone.tokens)


def test_a_reply_that_lacked_only_its_ending_is_not_written_on(ask):
    alone, stream = ask(max_tokens=3), ask.submit(max_tokens=3)
    with ask.broker.next_request() as claim:
        claim.report(*alone.deltas)
        claim.requeue()
    ask.serve_next()
    answer = Answer.of(stream)
    assert (answer.text, answer.ending.finish_reason) == (alone.text, "length")


def test_a_worker_that_reads_the_tokens_otherwise_says_so(ask):
    stream = ask.submit()
    with ask.broker.next_request() as claim:
        claim.report(Delta("from another tokenizer", (5,)))
        claim.requeue()
    ask.serve_next()
    assert "same version and model files" in Answer.of(stream).ending.message


@pytest.fixture
def break_gpu(monkeypatch):
    """Stands in for a card that refuses all work after a fault, until a new worker is started."""
    broken = []

    def check_device(_):
        if broken:
            raise InferenceError("device_fault", "The GPU no longer works.")

    def break_gpu():
        broken.append(True)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(Runtime, "check_device", check_device)
    break_gpu.mend = broken.clear
    return break_gpu


def test_a_gpu_fault_hands_the_request_on_and_ends_the_worker(ask, break_gpu):
    def fault(passes):
        yield next(passes)
        break_gpu()

    alone, stream = ask(), ask.submit()
    with pytest.raises(InferenceError, match="GPU"):
        ask.serve_next(fault)
    break_gpu.mend()
    ask.serve_next()
    assert Answer.of(stream).text == alone.text


def test_a_key_that_breaks_two_gpus_fails_and_the_work_it_interrupted_doesnt(ask, break_gpu):
    alone, work, keys = ask(CHAT), ask.submit(CHAT), []

    def fault_on_a_key(passes):
        if ask.broker.claims[-1].urgent:
            break_gpu()
        keys.append(ask.submit())
        yield from passes

    for _ in range(2):
        with pytest.raises(InferenceError, match="GPU"):
            ask.serve_next(fault_on_a_key)
        break_gpu.mend()
    assert Answer.of(keys[0]).ending.code == "worker_lost"
    ask.serve_next()
    assert Answer.of(work).text == alone.text


def test_a_worker_that_is_stuck_in_a_pass_hands_the_request_on(ask, monkeypatch):
    worker = Worker(Options("unix:///unused"))
    worker._broker = ask.broker

    def stall(passes):
        yield next(passes)
        worker._end_if_stuck()
        monkeypatch.setattr(limits, "PASS_TIMEOUT", -1)
        with pytest.raises(InferenceError, match="A pass has taken over"):
            worker._end_if_stuck()
        yield from passes

    alone, stream = ask(), ask.submit()
    ask.serve_next(stall)
    ask.serve_next()
    assert Answer.of(stream).text == alone.text
