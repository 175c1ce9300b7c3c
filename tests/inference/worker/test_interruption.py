"""A keystroke interrupts other work, which then goes on as if nothing had happened."""

import threading
import time
from dataclasses import replace

import pytest

from inference import limits
from inference.engines import torch_engine
from inference.engines.torch_engine import TorchEngine
from inference.request import Chat, Completion, Message, Raw
from inference.text.input_processor import InputProcessor
from inference.worker.scheduler import StarvationCredit
from tests.inference.worker.serving import Answer

CHAT = Chat((Message("user", "?" * 300),))  # several chunks of prefill
KEY = Completion("total = sum(")
SAMPLED = {"temperature": 1.0, "top_k": 20, "seed": 5}


class Typist:
    """Asks for a completion after the chosen passes of the work, and notes which passes ran."""

    def __init__(self, ask, when):
        self._ask, self._when = ask, when
        self.streams, self.work = [], []

    def __call__(self, passes):
        if len(self._ask.broker.claims) > 1:
            yield from passes
            return
        for step in passes:
            self.work.append(step)
            if self._when(len(self.work)):
                self.streams.append(self._ask.submit(KEY, "typist", max_tokens=2))
            yield step

    def answers(self):
        return [Answer.of(stream) for stream in self.streams]


@pytest.fixture(autouse=True)
def report_every_pass(monkeypatch):
    monkeypatch.setattr(limits, "DELTA_INTERVAL", 0)
    monkeypatch.setattr(limits, "MAX_PAUSE", 3600)
    monkeypatch.setitem(limits.QUANTUM, "cpu", 3600)
    monkeypatch.setitem(limits.TIME_SLICE, "cpu", 3600)


def test_a_prompt_that_was_paused_is_read_in_shorter_chunks(ask, with_caches, monkeypatch):
    monkeypatch.setattr(torch_engine, "SHORT_CHUNK", 20)
    ask.runtime = with_caches(2)
    typist = Typist(ask, lambda passes: passes == 2)
    ask(CHAT, alter=typist)
    assert [step.width for step in typist.work[:4]] == [32, 32, 20, 20]
    assert len(typist.answers()) == 1


@pytest.mark.parametrize("options", [{}, SAMPLED, SAMPLED | {"temperature": 0.05}])
@pytest.mark.parametrize("caches", [1, 2])
@pytest.mark.parametrize("drafts", [False, True])
def test_interruptions_change_neither_text(ask, with_caches, options, caches, drafts):
    ask.runtime = with_caches(caches)
    alone, key_alone = ask(CHAT, "eve", **options), ask(KEY, "eve", max_tokens=2)
    if drafts:
        engine = TorchEngine(ask.runtime.engine.model, pass_costs=(1000, 1001, 1002))
        ask.runtime = replace(ask.runtime, engine=engine)
        options = options | {"prediction": alone.text}
    typist = Typist(ask, lambda passes: passes in (1, 4, 5, 8))
    interrupted = ask(CHAT, alter=typist, **options)
    assert (interrupted.text, interrupted.tokens) == (alone.text, alone.tokens)
    assert interrupted.ending.stats.cached_tokens == 0
    assert [answer.text for answer in typist.answers()] == [key_alone.text] * 4


def test_interrupted_work_keeps_its_cache_even_from_its_own_owner(ask):
    widths, streams = [], []

    def note(passes):
        for step in passes:
            if len(ask.broker.claims) == 1:
                widths.append(step.width)
                if len(widths) < 9:
                    streams.append(ask.submit(Completion(str(len(widths)) * 9), max_tokens=1))
            yield step

    stats = ask(CHAT, alter=note).ending.stats
    assert sum(widths) == stats.prompt_tokens + stats.output_tokens - 1
    assert all(Answer.of(stream).ending.stats.engine == "altered" for stream in streams)


def test_the_stats_leave_pauses_out(ask, monkeypatch):
    hours, clock = [0], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * hours[0])
    typist = Typist(ask, lambda passes: passes in (1, 8))

    def keys_take_an_hour(passes):
        hours[0] += len(ask.broker.claims) > 1
        return typist(passes)

    monkeypatch.setattr(limits, "MAX_PAUSE", 10 * 3600)
    stats = ask(CHAT, alter=keys_take_an_hour).ending.stats
    assert hours == [2]
    assert stats.first_token_ms + stats.decode_ms < 3600_000
    assert stats.paused_ms >= 2 * 3600_000
    assert stats.passes == 24
    assert stats.tokens_per_second == pytest.approx(23_000 / stats.decode_ms, rel=0.01)


@pytest.mark.parametrize("caches", [1, 2])
def test_endless_typing_doesnt_starve_the_work(ask, with_caches, monkeypatch, caches):
    ask.runtime = with_caches(caches)
    alone = ask(CHAT, "eve")
    monkeypatch.setattr(limits, "MAX_PAUSE", 0.005)
    streams = []

    def type_on(passes):
        """Another key always waits."""
        assert len(streams) < 2000, "the work is starved"
        streams.append(ask.submit(KEY, "typist", max_tokens=1))
        return passes

    assert ask(CHAT, alter=type_on).text == alone.text
    assert Answer.of(streams[0]).ending.finish_reason == "length"
    for stream in streams:
        stream.close()


def test_work_that_has_waited_long_runs_undisturbed_for_its_share():
    credit = StarvationCredit()
    for _ in range(3):  # it has run for more than its share between these
        credit.waited(limits.MAX_PAUSE * 0.9)
        assert not credit.protected
        credit.advanced(limits.MAX_PAUSE)
    credit.waited(limits.MAX_PAUSE)
    credit.advanced(limits.MAX_PAUSE * limits.PROTECTED_SHARE * 0.9)
    assert credit.protected
    credit.advanced(limits.MAX_PAUSE * limits.PROTECTED_SHARE * 0.2)
    assert not credit.protected


def test_endless_typing_doesnt_keep_a_chat_in_the_queue(ask, monkeypatch):
    streams = [ask.submit(CHAT), *(ask.submit(KEY) for _ in range(3))]
    ask.serve_next()
    monkeypatch.setattr(limits, "MAX_PAUSE", 0)
    for expected in ("0", "2"):
        with ask.broker.next_request() as claim:
            assert claim.id == expected
    for stream in streams:
        stream.close()


@pytest.mark.parametrize("prompt", [Completion("?" * 300), Raw("?" * 300)])
@pytest.mark.parametrize(
    ("front", "quantum", "interrupted"),
    [("agent", 3600, True), ("openai", 3600, False), ("openai", 0, True)],
)
def test_a_completion_is_interrupted_after_its_quantum_and_the_agents_at_once(
    ask, monkeypatch, prompt, front, quantum, interrupted
):
    alone = ask(prompt, "eve")
    monkeypatch.setitem(limits.QUANTUM, "cpu", quantum)
    typist = Typist(ask, lambda passes: passes == 1)
    answer = ask(prompt, alter=typist, front=front)
    assert answer.text == alone.text
    assert (answer.ending.stats.paused_ms > 0) == interrupted
    assert (ask.broker.take(urgent=True) is None) == interrupted
    typist.streams[0].close()


@pytest.mark.parametrize("prompt", [CHAT, Completion("?" * 300)])
def test_a_keystroke_and_a_cancel_dont_wait_for_a_long_prompt_to_be_tokenised(
    ask, client, monkeypatch, prompt
):
    begun, released, prepare = threading.Event(), threading.Event(), InputProcessor.prepare

    def held(processor, request):
        if request.owner == "ada":
            begun.set()
            released.wait()
        return prepare(processor, request)

    monkeypatch.setattr(InputProcessor, "prepare", held)
    monkeypatch.setitem(limits.QUANTUM, "cpu", 0)
    long = ask.submit(prompt, prediction="x" * limits.SHORT_PAYLOAD)
    worker = threading.Thread(target=ask.serve_next)
    worker.start()
    try:
        begun.wait()
        assert Answer.of(ask.submit(KEY, "typist", max_tokens=2)).tokens
        client.cancel("0")
        assert Answer.of(long).ending.finish_reason == "cancelled"
    finally:
        released.set()
        worker.join()


def test_a_cancel_reaches_paused_work(ask, client):
    typist = Typist(ask, lambda passes: passes == 5)

    def cancel_meanwhile(passes):
        if len(ask.broker.claims) > 1:
            client.cancel("0")
        return typist(passes)

    assert ask(CHAT, alter=cancel_meanwhile).ending.finish_reason == "cancelled"
    assert len(typist.work) == 5


def test_a_failing_keystroke_spares_the_work(ask):
    alone, typist = ask(CHAT, "eve"), Typist(ask, lambda passes: passes == 5)

    def fail(passes):
        if len(ask.broker.claims) > 1:
            raise KeyError
        return typist(passes)

    assert ask(CHAT, alter=fail).text == alone.text
    assert typist.answers()[0].ending.code == "internal_error"
