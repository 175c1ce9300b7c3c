"""Completion prompts: their layout, their markers, and what is cut from them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.request import Sampling, SourceFile
from inference.text.input_processor import InputProcessor
from tests.inference.text.completing import markup, prepare, sent, spell


def test_one_file(coder, coder_tokenizer):
    prepared = prepare(coder, "a = 1\nb = 2\ntotal = ", "\nprint(total)", "a.py")
    expected = "<|fim_prefix|>a = 1\n<|fim_suffix|>\nprint(total)<|fim_middle|>b = 2\ntotal = "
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


def test_a_heading_is_a_comment_in_its_files_language(smollm, smollm_tokenizer):
    prepared = prepare(smollm, "f(", "", "a.ts", (SourceFile("b.js", "let b"),))
    assert markup(smollm_tokenizer, prepared) == "// b.js\nlet b\n// a.ts\nf("


def test_the_current_file_among_the_others_is_left_out(coder):
    stale = (SourceFile("a.py", "old"),)
    assert prepare(coder, "new", "", "a.py", stale).job == prepare(coder, "new", "", "a.py").job


def test_an_empty_prefix(smollm, smollm_tokenizer):
    assert markup(smollm_tokenizer, prepare(smollm, "")) == "<|endoftext|>"


def test_completions_are_greedy_whatever_the_checkpoint_prefers(coder_copy):
    stated = {"do_sample": True, "temperature": 0.7, "top_k": 20, "repetition_penalty": 1.1}
    (coder_copy / "generation_config.json").write_text(json.dumps(stated))
    job = prepare(InputProcessor(coder_copy, 448, 256), "a").job
    assert job.sampling == Sampling(seed=7, reply_start=len(job.prompt))


def test_the_model_sees_lf_and_the_reply_has_crlf(coder, coder_tokenizer):
    windows = prepare(coder, "def area(r):\r\n", "\r\n", prediction="a\r\n", stop=("\r\n\r\n",))
    assert windows.job == prepare(coder, "def area(r):\n", "\n", prediction="a\n").job
    assert spell(coder_tokenizer, windows.job.prediction) == "\na\n"
    assert sent(coder_tokenizer, windows, " a\n b\r\n c\n\n d") == " a\r\n b\r\n c"


def test_a_file_with_lf_gets_no_cr_and_the_model_no_byte_order_mark(smollm, smollm_tokenizer):
    prepared = prepare(smollm, "\ufeffdef area(r):\n")
    assert markup(smollm_tokenizer, prepared) == "def area(r):\n"
    assert sent(smollm_tokenizer, prepared, " a\r\n b") == " a\n b"


@pytest.mark.parametrize("marker", ["<|fim_pad|>", "<|file_sep|>", "<|endoftext|>", "<|im_end|>"])
def test_any_marker_ends_a_completion(coder, coder_tokenizer, marker):
    assert sent(coder_tokenizer, prepare(coder, "a"), f"b{marker}c") == "b"


@pytest.mark.parametrize(
    ("prefix", "path", "written", "expected"),
    [
        ("a", "a.py", "b<|fim_middle|>c", "b"),
        ("a", "a.py", " <| b", " <| b"),
        ('END = "<|im_end|>"\nx =', "a.py", ' "<|im_end|>"', ' "<|im_end|>"'),
        ("a", "a.py", " = 1\n```\nThis code sets a.", " = 1\n"),
        ("Run", "README.md", " this:\n```\nls", " this:\n```\nls"),
    ],
)
def test_a_marker_that_is_spelled_out_ends_it_too_unless_it_belongs(
    coder, coder_tokenizer, prefix, path, written, expected
):
    prepared = prepare(coder, prefix, "", path, open_ended=True)
    assert sent(coder_tokenizer, prepared, coder_tokenizer.shield(written)) == expected


def test_a_files_heading_never_leaks(smollm, smollm_tokenizer):
    prepared = prepare(smollm, "a =", "", "a.py", (SourceFile("b.py", "b = 1"),), open_ended=True)
    assert sent(smollm_tokenizer, prepared, " 2\n# b.py\nb = 1") == " 2"


def test_a_prompt_may_be_held_to_less_than_the_context(smollm_folder):
    prepared = prepare(
        InputProcessor(smollm_folder, 49152, 8192, 512), "a = 1\n" * 500, max_tokens=8192
    )
    assert 400 < len(prepared.job.prompt) <= 512
    assert len(prepared.job.prompt) + prepared.job.max_tokens == 8192
    assert "the start of the file" in prepared.notice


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
