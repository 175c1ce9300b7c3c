"""A token that the cursor splits is taken back, and written again as the model would have it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.text.input_processor import InputProcessor
from inference.text.tokenizer import Tokenizer
from tests.inference import seeded
from tests.inference.text.completing import markup, prepare, spell, tail

SOURCE = seeded.source_code()


@pytest.mark.parametrize(
    ("prefix", "prompt", "token"),
    [
        ("if x:\n    ret", "if x:\n   ", " return"),
        ("for a in enumera", "for a in", " enumerate"),
        ("x = ", "x =", " a"),
        ("if x:\n    ", "if x:\n   ", " pass"),
        ("def f():\n", "def f():", "\n   "),
        ("a = 1\n\n", "a = 1", "\n"),
        ("a = 1\n\n", "a = 1", "\n\n   "),
        ("print(", "print", '("'),
        ("impor", "<|endoftext|>", "import"),
    ],
)
def test_the_model_may_choose_the_whole_token(smollm, smollm_tokenizer, prefix, prompt, token):
    job = prepare(smollm, prefix).job
    assert spell(smollm_tokenizer, job.prompt) == prompt
    assert token.encode() in map(smollm_tokenizer.token_bytes, job.first_tokens)


def test_what_was_typed_is_not_sent_again(smollm, smollm_tokenizer):
    reply = prepare(smollm, "for a in enumera").detokenizer
    assert reply.feed(smollm_tokenizer.encode(" enumerate(xs)"))[0] == "te(xs)"
    assert reply.retyped == 0


def test_a_token_that_strays_from_what_was_typed_is_refused(smollm, smollm_tokenizer):
    prepared = prepare(smollm, "for a in enumera")
    first, *rest = tail(prepared)
    healing, onward = prepared.constraint, smollm_tokenizer.encode("(xs)")
    assert healing.advance(first)
    assert not healing.advance(onward[0])
    assert rest[0] in healing.allowed()
    assert all(map(healing.advance, [*rest, *onward]))
    assert not healing.allowed()
    assert prepared.detokenizer.feed([first, *rest, *onward])[0] == "(xs)"
    assert prepared.detokenizer.retyped == 1 + len(rest)


def test_a_marker_is_never_taken_back(coder, coder_tokenizer):
    job = prepare(coder, "", "a").job
    assert job.prompt[-1] == coder_tokenizer.controls["<|fim_middle|>"]
    assert not job.first_tokens


@pytest.fixture(scope="module", params=["qwen_folder", "smollm_folder"])
def real(request):
    folder = request.getfixturevalue(request.param)
    return InputProcessor(folder, 49152, 1024), Tokenizer(folder)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab \t\n(é漢🚀", min_size=1), st.data())
def test_any_allowed_token_keeps_what_was_typed(real, prefix, data):
    processor, tokenizer = real
    prepared = prepare(processor, prefix, open_ended=True)
    assert markup(tokenizer, prepared).replace("<|fim_suffix|><|fim_middle|>", "").endswith(prefix)
    typed = b"".join(map(tokenizer.token_bytes, tail(prepared)))
    if typed:
        piece = tokenizer.token_bytes(data.draw(st.sampled_from(sorted(prepared.job.first_tokens))))
        assert piece.startswith(typed) or typed.startswith(piece)


def test_a_cursor_anywhere_in_real_code_leaves_the_files_own_tokens_open(real):
    """Without healing, the prompt strays from the whole file's tokens at most cursors."""
    processor, tokenizer = real
    text = SOURCE[SOURCE.index("\ndef ", 100_000) + 1 :][:900]
    open_at = 0
    for cursor in range(100, 800):
        prepared = prepare(processor, text[:cursor])
        job, controls = prepared.job, tokenizer.control_ids
        last = max((at for at, token in enumerate(job.prompt) if token in controls), default=-1)
        prompt = job.prompt[last + 1 :]
        start = cursor - len(spell(tokenizer, prompt + tail(prepared)))
        own = tuple(tokenizer.encode(text[start:]))
        allowed = not job.first_tokens or own[len(prompt)] in job.first_tokens
        open_at += own[: len(prompt)] == prompt and allowed
    assert open_at > 0.8 * 700
