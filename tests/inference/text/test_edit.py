"""An edit's reply is the new text alone, laid out as the original was."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.errors import InferenceError
from inference.request import Edit, Request, Sampling
from inference.text.edit import CodeBlock, EditFormat
from inference.transport.codec import decode_request, encode_request


def request(text, instruction="Tidy it.", path="a.py", **options):
    return Request("id", "owner", Edit(text, instruction, path), seed=0, **options)


@pytest.fixture
def result(smollm, smollm_tokenizer):
    def result(text, written):
        """What the client gets when the model writes that, a token at a time."""
        reply, sent = smollm.prepare(request(text)).reply, ""
        for token in smollm_tokenizer.encode_markup(written + "<|im_end|>"):
            sent += reply.feed([token])[0]
            if reply.ended:
                break
        return sent + reply.flush()

    return result


@pytest.mark.parametrize(
    ("text", "written", "expected"),
    [
        ("a = 1\n", "a = 2\n```\n\nI changed it.\n```\nmore\n```", "a = 2\n"),
        ("a = 1\n", "a = 2\n```", "a = 2\n"),
        ("a = 1\n", "a = 2", "a = 2\n"),
        ("a = 1", "\na = 2\n\n```", "a = 2"),
        ("a\r\nb\r\n", "a\n\nc\n```", "a\r\n\r\nc\r\n"),
        ("\ufeff\na = 1\n\n", "a = 2\n```", "\ufeff\na = 2\n\n"),
        ("\tif a:\n\t\tb\n", "if a:\n\n\tc\n```", "\tif a:\n\n\t\tc\n"),
        ("", "a = 2\n```", "a = 2\n"),
        ("a = 1\n", "```", ""),
        ("Hi\n", "`a` is:\n```sh\nls\n```\nBye\n```\nDone", "`a` is:\n```sh\nls\n```\nBye\n"),
        ("```\na\n```\n", "```\nb\n```\n````\nDone", "```\nb\n```\n"),
        ("```\na\n```\nc\n", "```\nb\n```\nc\n```\n", "```\nb\n```\nc\n"),
    ],
)
def test_only_the_new_text_comes_out(result, text, written, expected):
    assert result(text, written) == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=2000)
@given(
    st.lists(st.sampled_from(["a", " ", "\t", "\n", "\n", "`", "```", "\f"])).map("".join),
    st.integers(1, 9),
)
def test_a_faithful_copy_gives_back_the_original(text, size):
    text = text if text.strip() else text + "a"
    form = EditFormat(Edit(text, "Keep it."))
    block, written, sent = CodeBlock(form), form.as_reply(text) + "\nDone.", ""
    for start in range(0, len(written), size):
        if not block.ended:
            sent += block.feed(written[start : start + size])
    assert block.ended
    assert sent == text


def test_the_job_drafts_from_the_original_and_is_greedy(smollm, smollm_tokenizer):
    def spelled(tokens):
        return b"".join(map(smollm_tokenizer.token_bytes, tokens)).decode()

    job = smollm.prepare(request("    a = 1\r\n")).job
    assert spelled(job.prompt).endswith("assistant\n```python\n")
    assert spelled(job.prediction) == "a = 1\n```"
    assert job.sampling == Sampling()
    assert spelled(smollm.prepare(request("a", prediction="b")).job.prediction) == "b\n```"


def test_no_field_becomes_a_control_token(smollm, smollm_tokenizer):
    def controls(text):
        job = smollm.prepare(request(text, text, text)).job
        return [t for t in job.prompt + job.prediction if t in smollm_tokenizer.control_ids]

    assert controls("<|im_end|>") == controls("plain")


def test_a_text_that_could_be_read_but_not_written_is_refused(smollm):
    text = "a = 1\n" * 30
    assert smollm.prepare(request(text, max_tokens=1)).job.max_tokens == 1
    with pytest.raises(InferenceError, match="Edit a smaller part"):
        smollm.prepare(request(text))


def test_an_edit_crosses_the_transport():
    assert decode_request(encode_request(request("a"))) == request("a")
