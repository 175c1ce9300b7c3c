"""Owners of long work take turns at the engine, and each gets the reply that it would alone."""

from dataclasses import replace
from itertools import groupby

import pytest

from inference import limits
from inference.request import Chat, Completion, Message, Raw
from tests.inference.worker.serving import Answer

CHAT = Chat((Message("user", "?" * 100),))
RAW = Raw("?" * 100)


class Passes:
    """Makes each pass count as a second, and notes whose it was."""

    def __init__(self, ask, after=lambda count: None):
        self._ask, self._after = ask, after
        self.ids, self.width = [], 0

    def __call__(self, passes):
        for step in passes:
            self.ids.append(self._ask.broker.claims[-1].id)
            self.width += step.width
            self._after(len(self.ids))
            yield replace(step, seconds=1)

    @property
    def turns(self):
        return [request_id for request_id, _ in groupby(self.ids)]


@pytest.fixture(autouse=True)
def short_turns(ask, with_caches, monkeypatch):
    ask.runtime = with_caches(4)
    monkeypatch.setattr(limits, "DELTA_INTERVAL", 0)
    monkeypatch.setattr(limits, "MAX_PAUSE", 3600)
    monkeypatch.setitem(limits.QUANTUM, "cpu", 2)
    monkeypatch.setitem(limits.TIME_SLICE, "cpu", 8)


def serve_all(ask, passes):
    while ask.serve_next(passes):
        pass


@pytest.mark.parametrize("caches", [1, 4])
def test_two_owners_take_turns_and_one_owners_chats_dont(ask, with_caches, caches):
    ask.runtime = with_caches(caches)
    streams = [ask.submit(CHAT, owner, max_tokens=40) for owner in ("ada", "ada", "bob")]
    passes = Passes(ask)
    serve_all(ask, passes)

    assert passes.turns[:4] == ["0", "2", "0", "2"]
    assert "0" not in passes.ids[passes.ids.index("1") :]
    answers = [Answer.of(stream) for stream in streams]
    assert {answer.text for answer in answers} == {ask(CHAT, "eve", max_tokens=40).text}
    read_once = sum(answer.prefilled + 39 for answer in answers)
    assert (passes.width == read_once) == (caches > 1)
    assert ask.broker.claims == ()


def test_a_turn_grows_with_the_time_that_restoring_its_cache_takes(ask, with_caches):
    ask.runtime = with_caches(1)
    long = Chat((Message("user", "?" * 400),))  # more chunks than a turn has seconds
    streams = [ask.submit(long, owner) for owner in ("ada", "bob")]
    passes = Passes(ask)
    serve_all(ask, passes)
    lengths = [len(list(turn)) for _, turn in groupby(passes.ids)]
    assert lengths[:4] == [8, 8, 8 + 3 * 8, 8 + 3 * 8]
    assert [len(Answer.of(stream).tokens) for stream in streams] == [24, 24]


def test_an_owner_is_found_behind_any_number_of_anothers_requests(ask):
    waiting = [ask.submit(CHAT, max_tokens=1) for _ in range(40)]
    short = [ask.submit(CHAT, "bob", max_tokens=1) for _ in range(40)]
    for _ in short:
        ask.broker.release(claim := ask.broker.take(urgent=False, not_of=["ada"]))
        assert claim.owner == "bob"
    assert ask.broker.take(urgent=False, not_of=["ada"]) is None
    for stream in (*waiting, *short):
        stream.close()


def test_a_long_raw_completion_lets_its_owners_chat_and_keystroke_through(ask):
    raw, chat, keys = ask.submit(RAW, max_tokens=60), ask.submit(CHAT, max_tokens=2), []
    passes = Passes(ask, lambda count: count == 30 and keys.append(ask.submit(max_tokens=2)))
    serve_all(ask, passes)
    assert passes.turns == ["0", "1", "0", "2", "0"]
    assert [len(Answer.of(stream).tokens) for stream in (raw, chat, *keys)] == [60, 2, 2]


def test_a_flood_of_long_completions_stays_in_the_queue_and_others_type_on(ask):
    flood, keys, held = [ask.submit(RAW, "eve", max_tokens=30) for _ in range(8)], [], []

    def note(count):
        held.append(len(ask.broker.claims))
        if count == 50:
            keys.append(ask.submit(Completion("x = "), max_tokens=1))

    passes = Passes(ask, note)
    serve_all(ask, passes)
    assert passes.ids.index("8") <= 50 + limits.TIME_SLICE["cpu"]
    assert max(held) <= limits.LONG_COMPLETIONS + 2
    assert len({Answer.of(stream).text for stream in flood}) == 1
    keys[0].close()


def test_a_paused_requests_cancel_doesnt_wait_for_its_turn(ask, client, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_WAIT", 0.001)
    paused, running, endings = ask.submit(CHAT), ask.submit(CHAT, "bob"), []

    def cancel(count):
        if count == 9:
            client.cancel("0")
        elif count == 15:
            endings.append([claim.id for claim in ask.broker.claims])

    ask.serve_next(Passes(ask, cancel))
    assert endings == [["1"]]
    assert Answer.of(paused).ending.finish_reason == "cancelled"
    assert Answer.of(running).ending.finish_reason == "length"


def test_a_worker_that_stops_hands_on_all_that_it_holds(ask):
    alone = ask(CHAT, "eve")
    streams = [ask.submit(CHAT, owner) for owner in ("ada", "bob")]
    ask.serve_next(Passes(ask, lambda count: count == 14 and ask.broker.closing.set()))
    ask.broker.closing.clear()
    serve_all(ask, None)
    assert [Answer.of(stream).text for stream in streams] == [alone.text] * 2
