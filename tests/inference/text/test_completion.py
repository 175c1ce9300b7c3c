"""Completion prompts, and what is made of the model's reply to them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.request import Completion, Request, Sampling, SourceFile
from inference.text.prompter import Prompter


def prepare(prompter, *parts, **options):
    return prompter.prepare(Request("id", "owner", Completion(*parts), seed=7, **options))


def markup(tokenizer, prepared):
    names = {token: name.encode() for name, token in tokenizer.controls.items()}
    parts = (names.get(token) or tokenizer.token_bytes(token) for token in prepared.job.prompt)
    return b"".join(parts).decode()


def sent(tokenizer, prepared, written):
    """What the user gets, if the model writes `written`."""
    text, _ = prepared.reply.feed(tokenizer.encode_markup(written))
    return text + prepared.reply.flush()


def test_one_file(coder, coder_tokenizer):
    prepared = prepare(coder, "a = 1\nb = 2\ntotal = ", "\nprint(total)", "a.py")
    expected = "<|fim_prefix|>a = 1\n<|fim_suffix|>\nprint(total)<|fim_middle|>b = 2\ntotal ="
    assert markup(coder_tokenizer, prepared) == expected
    assert prepared.notice == ""


def test_several_files(coder, coder_tokenizer):
    others = (SourceFile("b.py", "b = 1"), SourceFile("c.py", "c = 2"))
    assert markup(coder_tokenizer, prepare(coder, "P", "S", "a.py", others)) == (
        "<|repo_name|>project\n<|file_sep|>b.py\nb = 1\n<|file_sep|>c.py\nc = 2\n"
        "<|file_sep|>a.py\n<|fim_prefix|><|fim_suffix|>S<|fim_middle|>P"
    )


def test_without_fill_in_the_middle_the_prompt_ends_at_the_cursor(smollm, smollm_tokenizer):
    assert markup(smollm_tokenizer, prepare(smollm, "f(", ")", "a.py")) == "f("
    prepared = prepare(smollm, "f(", ")", "a.py", (SourceFile("b.py", "b = 1"),))
    assert markup(smollm_tokenizer, prepared) == "# b.py\nb = 1\n# a.py\nf("


def test_an_empty_prefix(smollm, smollm_tokenizer):
    assert markup(smollm_tokenizer, prepare(smollm, "")) == "<|endoftext|>"


@pytest.mark.parametrize(
    ("prefix", "prompt", "written", "expected"),
    [
        ("x = ", "x =", " a + b", "a + b"),
        ("if x:\n    ", "if x:\n   ", " pass", "pass"),
        ("def f():\n", "def f():", "\n    pass\n", "    pass\n"),
        ("x = 1\n", "x = 1\n", "\ny = 2", "\ny = 2"),
    ],
)
def test_a_prompt_doesnt_end_inside_the_next_token(
    smollm, smollm_tokenizer, prefix, prompt, written, expected
):
    prepared = prepare(smollm, prefix)
    assert markup(smollm_tokenizer, prepared) == prompt
    assert sent(smollm_tokenizer, prepared, written) == expected


def test_completions_are_greedy_whatever_the_checkpoint_prefers(coder_copy):
    stated = {"do_sample": True, "temperature": 0.7, "top_k": 20, "repetition_penalty": 1.1}
    (coder_copy / "generation_config.json").write_text(json.dumps(stated))
    assert prepare(Prompter(coder_copy, 448, 256), "a").job.sampling == Sampling(seed=7)


def test_the_model_sees_lf_and_the_reply_has_crlf(coder, coder_tokenizer):
    windows = prepare(coder, "def area(r):\r\n", "\r\n", prediction="a\r\n", stop=("\r\n\r\n",))
    assert windows.job == prepare(coder, "def area(r):\n", "\n", prediction="a\n").job
    assert windows.job.prediction == tuple(coder_tokenizer.encode("a\n"))
    assert sent(coder_tokenizer, windows, "a\nb\r\nc\n\nd") == "a\r\nb\r\nc"


@pytest.mark.parametrize("marker", ["<|fim_pad|>", "<|file_sep|>", "<|endoftext|>", "<|im_end|>"])
def test_any_marker_ends_a_completion(coder, coder_tokenizer, marker):
    assert sent(coder_tokenizer, prepare(coder, "a"), f"b{marker}c") == "b"


@pytest.mark.parametrize(
    ("prefix", "suffix", "written", "expected"),
    [
        ("total = sum(", ")\n", "xs)\nprint(total)", "xs"),
        ("total = sum(", ")\n", "len(x) for x in xs) / n", "len(x) for x in xs"),
        ("total = sum(", ") / 2\n", "\n    xs\n)\n", "\n    xs\n"),
        ("f(", ", b)\n", "g(a, b), b)", "g(a, b)"),
        ("f(", ", b)\n", "a)", "a"),
        ('print("', '")', 'hi")\n', "hi"),
        ("if ", ":\n    pass", " xs[1:]:\n    go()", "xs[1:]"),
        ("x =", "  # why\n", " 1\ny = 2", " 1"),
        ("    a =", "\n    return a\n", " 1\n    return ab\n    return a\nb", " 1\n    return ab"),
        ("    a =", "\n    return a\n", " 1\n    return a", " 1"),
        ("    a =", "\n\n\ndef g():\n", " 1\n\n\ndef g():\n    pass", " 1"),
        ("a = 1\n", "print(b)\n", "b = 2\nprint(b)\nc = 3", "b = 2\n"),
        ("void f() {", "\n}\n", "\nif (a) {\n}\n}\nint b;", "\nif (a) {\n}"),
        ("a =", "\nb = 2", " 1\nb =", " 1\nb ="),
    ],
)
def test_a_reply_that_couldnt_see_the_suffix_doesnt_repeat_it(
    smollm, smollm_tokenizer, prefix, suffix, written, expected
):
    assert sent(smollm_tokenizer, prepare(smollm, prefix, suffix), written) == expected


def test_a_long_file_is_cut_far_from_the_cursor(coder, coder_tokenizer):
    prepared = prepare(coder, "START" + "?" * 500 + "near", "by" + "!" * 500 + "END")
    prompt = markup(coder_tokenizer, prepared)
    assert "????<|fim_suffix|>by!!!!" in prompt
    assert prompt.endswith("????near")
    assert "START" not in prompt
    assert "END" not in prompt
    assert "the start of the file and the end of the file" in prepared.notice
    assert prepared.job.max_tokens >= 64


def test_other_files_are_left_out_before_the_current_one_is_cut(coder, coder_tokenizer):
    others = (SourceFile("large.py", "?" * 500), SourceFile("small.py", "a = 1"))
    prepared = prepare(coder, "!" * 100, "", "a.py", others)
    assert "small.py" in markup(coder_tokenizer, prepared)
    assert markup(coder_tokenizer, prepared).count("!") == 100
    assert prepared.notice.endswith("didn't see 1 of the other files in full.")


def test_max_tokens_as_large_as_the_context_costs_no_prompt(coder):
    prepared = prepare(coder, "?" * 150, max_tokens=256)
    assert (len(prepared.job.prompt), prepared.job.max_tokens, prepared.notice) == (153, 103, "")


def test_typing_in_a_long_file_rarely_moves_the_cut(smollm):
    file = "".join(f"{number}," for number in range(400))
    starts = {prepare(smollm, file + "1" * typed).job.prompt[:20] for typed in range(20)}
    assert len(starts) <= 2


sizes = st.integers(0, 300) | st.just(20_000)


@settings(derandomize=True, deadline=None, database=None)
@given(sizes, sizes, st.lists(sizes.filter(bool), max_size=3), st.integers(1, 300))
def test_any_completion_fits_and_says_what_it_lost(
    coder, coder_tokenizer, before, after, others, max_tokens
):
    files = tuple(SourceFile("b", "?" * size) for size in others)
    prepared = prepare(coder, "?" * before, "?" * after, "a", files, max_tokens=max_tokens)
    assert min(max_tokens, 32) <= prepared.job.max_tokens <= 256 - len(prepared.job.prompt)
    whole = markup(coder_tokenizer, prepared).count("?") == before + after + sum(others)
    assert whole == (prepared.notice == "")
