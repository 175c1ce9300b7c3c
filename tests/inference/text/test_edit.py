"""An edit's reply is the new text alone, laid out as the original was."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.errors import InferenceError
from inference.request import Edit, Request, Sampling
from inference.text.edit import CodeBlock, EditFormat, OriginalLines
from inference.text.input_processor import InputProcessor
from inference.text.tokenizer import Tokenizer
from inference.transport.codec import decode_request, encode_request
from tests.inference.seeded import QWEN_VOCAB, TEMPLATE


def request(text, instruction="Tidy it.", path="a.py", **options):
    return Request("id", "owner", Edit(text, instruction, path), seed=0, **options)


@pytest.fixture
def result(smollm, smollm_tokenizer):
    def result(text, written):
        """What the client gets when the model writes that, a token at a time."""
        reply, sent = smollm.prepare(request(text)).detokenizer, ""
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


@settings(derandomize=True, deadline=None, database=None, max_examples=1000)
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


OHM, OMEGA = "\N{OHM SIGN}", "\N{GREEK CAPITAL LETTER OMEGA}"


@pytest.fixture(scope="module")
def normalising(qwen_folder, tmp_path_factory):
    folder = shutil.copytree(qwen_folder, tmp_path_factory.mktemp("nfc"), dirs_exist_ok=True)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return InputProcessor(folder, QWEN_VOCAB, 512), Tokenizer(folder)


@pytest.mark.parametrize(
    "text",
    [
        f'R = "10 {OHM}"\nold = 1\n',
        f'\told = 1\r\n\tR = "10 {OHM}"',
        f"{OMEGA}\n{OHM}\nold\n{OHM}\n{OMEGA}\n{OHM} and more\n",
        "old = 1\ncafe\N{COMBINING ACUTE ACCENT}\ncaf\N{LATIN SMALL LETTER E WITH ACUTE}\n",
        "a\r\n\nold\nb\n\r\nc\n",
        "a\rb\r\nold\r\nc\n",
    ],
)
def test_unchanged_lines_keep_their_bytes(normalising, text):
    processor, tokenizer = normalising
    prepared = processor.prepare(request(text))
    seen = b"".join(map(tokenizer.token_bytes, prepared.job.prediction)).decode()
    written = tokenizer.encode(seen.replace("old", "new") + "\n")
    sent = "".join(prepared.detokenizer.feed([token])[0] for token in written)
    assert sent + prepared.detokenizer.flush() == text.replace("old", "new")


def test_unchanged_lines_keep_ascii_that_the_tokenizer_drops(smollm, smollm_tokenizer):
    text = 'GS = "\x1d"\nold = 1\n'
    reply = smollm.prepare(request(text)).detokenizer
    written = smollm_tokenizer.encode(text.replace("old", "new") + "```\n")
    assert "\x1d" not in smollm_tokenizer.as_seen(text)
    sent = "".join(reply.feed([token])[0] for token in written)
    assert sent + reply.flush() == text.replace("old", "new")


def test_a_line_waits_only_while_it_could_be_one_that_was_normalised():
    lines = OriginalLines(f"R = {OHM}\n", lambda text: text.replace(OHM, OMEGA), "\n")
    assert [lines.feed(piece) for piece in ("x", "\n", "R =", " 5")] == ["x", "\n", "", "R = 5"]


def test_the_job_drafts_from_the_original_and_is_greedy(smollm, smollm_tokenizer):
    def spelled(tokens):
        return b"".join(map(smollm_tokenizer.token_bytes, tokens)).decode()

    job = smollm.prepare(request("    a = 1\r\n")).job
    assert spelled(job.prompt).endswith("assistant\n```python\n")
    assert spelled(job.prediction) == "a = 1\n```"
    assert job.sampling == Sampling(reply_start=len(job.prompt))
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


def test_prose_may_gain_a_code_block_without_a_language():
    block = CodeBlock(EditFormat(Edit("Hi\n", "Show how.", "README.md")))
    assert block.feed("Hi\n```\nls\n```\nBye\n````\nDone") == "Hi\n```\nls\n```\nBye\n"
