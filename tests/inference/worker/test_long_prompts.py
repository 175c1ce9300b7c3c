"""A prompt that is far too long is refused before most of it is tokenised."""

from dataclasses import replace

import pytest

from inference import limits
from inference.events import Failed
from inference.request import Chat, Edit, Message, Raw, Request, Tool
from inference.text.tokenizer import Tokenizer

HUGE = "word " * 798_000
PROMPTS = {
    "chat": Chat((Message("user", HUGE),)),
    "many messages": Chat((Message("user", HUGE[:10_000]),) * 399),
    "tool": Chat((Message("user", "Hi"),), (Tool("look", HUGE),)),
    "raw": Raw(HUGE),
    "edit": Edit(HUGE, "Shorten it"),
}


@pytest.fixture
def tokenised(monkeypatch):
    """The lengths of the texts that were."""
    lengths, encode = [], Tokenizer.encode
    monkeypatch.setattr(
        Tokenizer, "encode", lambda self, text: lengths.append(len(text)) or encode(self, text)
    )
    return lengths


@pytest.mark.parametrize("kind", PROMPTS)
def test_the_worker_refuses_it_by_its_length(ask, tokenised, kind):
    failed = ask(PROMPTS[kind]).ending
    assert (failed.code, failed.context) == ("prompt_too_long", 1024)
    assert "This prompt has 3,990," in failed.message
    assert tokenised == []


def test_only_its_start_is_tokenised_where_its_length_would_fit(ask, tokenised):
    failed = ask(PROMPTS["chat"], count_only=True).ending
    assert sum(tokenised) < len(HUGE) / 2
    per_word = len(ask.runtime.processor.tokenizer.encode("word " * 1000)) / 1000
    assert failed.prompt_tokens == pytest.approx(798_000 * per_word, rel=0.01)


def test_a_long_prompt_is_still_counted_exactly(ask):
    short, long = (Chat((Message("user", "?" * length),)) for length in (1, 250_001))
    counts = [ask(chat, count_only=True).ending.stats.prompt_tokens for chat in (short, long)]
    assert counts[1] - counts[0] == 250_000


def test_only_as_much_of_a_prediction_is_tokenised_as_could_be_written(ask, tokenised):
    assert ask(prediction=HUGE).ending.finish_reason == "length"
    assert sum(tokenised) < 100_000


def test_it_never_reaches_redis_unless_some_worker_may_have_room(ask, client):
    request = Request("huge", "ada", PROMPTS["chat"], 0)
    ask.broker.announce(ask.runtime.info)
    [failed] = client.stream(request)
    assert isinstance(failed, Failed)
    assert failed.code == "prompt_too_long"

    ask.broker.announce(replace(ask.runtime.info, id="roomy", context=limits.WHOLE_CONTEXT))
    stream = client.stream(request)
    assert next(stream).position == 0
    stream.close()
