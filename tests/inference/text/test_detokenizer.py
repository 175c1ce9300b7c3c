"""Streaming is right across split characters and stop strings."""

from hypothesis import given, settings
from hypothesis import strategies as st

from inference.text.detokenizer import Detokenizer, StopStrings

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def pieces(reply, tokens):
    texts = []
    for token in tokens:
        texts.append(reply.feed([token])[0])
        if reply.ended:
            break
    return [*texts, reply.flush()]


def through(trimmer, chunks):
    text = ""
    for chunk in chunks:
        text += trimmer.feed(chunk)
        if trimmer.ended:
            return text
    return text + trimmer.flush()


def test_characters_that_span_tokens(smollm_tokenizer):
    texts = pieces(
        Detokenizer(smollm_tokenizer, frozenset()), smollm_tokenizer.encode("naïve 漢 🚀")
    )
    assert "".join(texts) == "naïve 漢 🚀"
    assert "" in texts[:-1], "no character was split, so this proves nothing"


@seeded
@given(st.text())
def test_any_text_streams_whole(coder_tokenizer, text):
    reply = Detokenizer(coder_tokenizer, frozenset())
    assert "".join(pieces(reply, coder_tokenizer.encode(text))) == text


def test_a_reply_cut_inside_a_character_drops_it(coder_tokenizer):
    reply = Detokenizer(coder_tokenizer, frozenset())
    assert "".join(pieces(reply, coder_tokenizer.encode("go 🚀")[:-1])) == "go "


def test_control_tokens_and_padding_ids_have_no_text(coder_tokenizer):
    tokens = [*coder_tokenizer.encode_markup("a<tool_call><|im_start|>b"), 447, 10**6]
    assert Detokenizer(coder_tokenizer, frozenset()).feed(tokens) == ("ab", 6)


def test_tokens_past_a_stop_string_dont_count(coder_tokenizer):
    reply = Detokenizer(coder_tokenizer, frozenset(), [StopStrings(["34"])])
    assert reply.feed(coder_tokenizer.encode("123456")) == ("12", 4)
    assert reply.ended
    assert reply.flush() == ""


def test_an_end_token_releases_what_was_held(coder_tokenizer):
    reply = Detokenizer(coder_tokenizer, coder_tokenizer.control_ids, [StopStrings(["34"])])
    assert reply.feed(coder_tokenizer.encode_markup("123<|im_end|>4")) == ("12", 4)
    assert reply.flush() == "3"


def test_only_a_tail_that_could_begin_a_stop_string_is_held():
    stops = StopStrings(["STOP" + "." * 36])
    assert stops.feed("Some text ST") == "Some text "
    assert stops.feed("OP.") == ""
    assert stops.feed("!") == "STOP.!"


letters = st.text("ab漢", max_size=4)


@seeded
@given(st.lists(letters), st.lists(letters.filter(bool), max_size=3))
def test_any_split_ends_at_the_first_stop_string_to_be_whole(chunks, stops):
    text = expected = "".join(chunks)
    for end in range(len(text) + 1):
        if whole := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(map(len, whole))]
            break
    assert through(StopStrings(stops), chunks) == expected
