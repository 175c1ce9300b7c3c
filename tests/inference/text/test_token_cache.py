"""Tokenising only the changed tail gives the ids of the whole text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference import limits
from inference.text.token_cache import TokenCache
from inference.text.tokenizer import Tokenizer
from tests.inference.seeded import source_code

PARTS = [*" \n\t\r(:'1ae漢🚀\u0301\u00a0\x1c", "  ", "\n    ", "return", " self", "'s", '"""']
texts = st.lists(st.sampled_from(PARTS), max_size=8).map("".join)


@pytest.fixture(scope="module", params=["smollm", "qwen"])
def tokenizer(request):
    return Tokenizer(request.getfixturevalue(f"{request.param}_folder"))


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 12), texts, st.booleans()), max_size=8))
def test_any_edits(tokenizer, edits):
    memo, text = TokenCache(tokenizer), ""
    for back, typed, keeps_rest in edits:
        at = max(len(text) - back, 0)
        text = text[:at] + typed + text[at:] * keeps_rest
        assert memo.encode(text, "ada") == tuple(tokenizer.encode(text))


@pytest.fixture
def read(tokenizer, monkeypatch):
    """The length of each text that is tokenised."""
    lengths, encode = [], tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda text: lengths.append(len(text)) or encode(text))
    return lengths


def test_only_the_tail_is_read_again_and_only_for_the_same_owner(tokenizer, read):
    memo, text = TokenCache(tokenizer), source_code()[:30_000] + " x"
    for owner, typed in (("ada", ""), ("ada", "y"), ("eve", "y")):
        memo.encode(text + typed, owner)
    assert read == [len(text), len(" xy"), len(text) + 1]


def test_the_least_recent_text_is_forgotten(tokenizer, read, monkeypatch):
    monkeypatch.setattr(limits, "CACHED_CHARACTERS", 2500)
    memo = TokenCache(tokenizer)
    for name in "abacab":
        memo.encode(name * 1000, "ada", name)
    assert len(read) == len("abcb")
