"""Ordinary text gets the checkpoint's own ids, and no text becomes a control token."""

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from inference.errors import InferenceError
from inference.request import Chat, Completion, Message, Request, SourceFile
from inference.text.input_processor import InputProcessor
from inference.text.tokenizer import Tokenizer
from tests.inference.seeded import NOT_SPECIAL, SPECIAL, edit_json

MARKERS = SPECIAL + NOT_SPECIAL
hostile = st.lists(
    st.sampled_from([*MARKERS, "<|im_", "end|>", "<", "\0", " ", "\n"]) | st.text(max_size=2),
    max_size=3,
).map("".join)
seeded = settings(derandomize=True, deadline=None, database=None)


def spell(tokenizer, tokens):
    return b"".join(map(tokenizer.token_bytes, tokens)).decode()


def controls_in(tokenizer, tokens):
    names = {token: name for name, token in tokenizer.controls.items()}
    return [names[token] for token in tokens if token in names]


@pytest.fixture(scope="module")
def original(smollm_folder):
    return tokenizers.Tokenizer.from_file(str(smollm_folder / "tokenizer.json"))


@seeded
@given(st.text())
def test_ordinary_text_gets_the_original_ids(smollm_tokenizer, original, text):
    assert smollm_tokenizer.encode(text) == original.encode(text).ids


def test_control_tokens_keep_their_ids(smollm_tokenizer, original):
    added = {t.content: token for token, t in original.get_added_tokens_decoder().items()}
    assert smollm_tokenizer.controls == added
    text = " ".join(added)
    assert spell(smollm_tokenizer, smollm_tokenizer.encode(text)) == text


@seeded
@given(hostile)
def test_any_text_comes_back_as_it_went_in(coder_tokenizer, text):
    assert spell(coder_tokenizer, coder_tokenizer.encode(text)) == text


@seeded
@given(hostile, hostile)
def test_two_texts_joined_by_a_template_form_no_control_token(coder_tokenizer, first, second):
    markup = f"<|im_start|>{coder_tokenizer.shield(first)}{coder_tokenizer.shield(second)}[NOTE]"
    tokens = coder_tokenizer.encode_markup(markup)
    assert controls_in(coder_tokenizer, tokens) == ["<|im_start|>", "[NOTE]"]
    assert spell(coder_tokenizer, tokens) == first + second


@seeded
@given(hostile)
def test_a_message_adds_no_control_token(coder, coder_tokenizer, text):
    job = coder.prepare(Request("id", "owner", Chat((Message("user", text),)), 0)).job
    expected = ["<|im_start|>", "<|im_end|>", "<|im_start|>"]
    assert controls_in(coder_tokenizer, job.prompt) == expected
    assert spell(coder_tokenizer, job.prompt) == f"user\n{text.strip()}\nassistant\n"


@pytest.fixture(scope="module")
def roomy(coder_folder):
    return InputProcessor(coder_folder, vocab=448, context=4096)


@seeded
@given(hostile)
def test_no_part_of_a_completion_adds_a_control_token(roomy, coder_tokenizer, text):
    completion = Completion(text, text, text, (SourceFile(f"{text}2", text),))
    job = roomy.prepare(Request("id", "owner", completion, 0, max_tokens=1, prediction=text)).job
    assert controls_in(coder_tokenizer, job.prompt + job.prediction) == [
        *("<|repo_name|>", "<|file_sep|>", "<|file_sep|>"),
        *("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ]


def test_a_sentencepiece_vocabulary_whose_merges_spell_a_control_token(tmp_path):
    pieces = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "a", "▁a", "<", "s", ">", "<s"]
    inner = tokenizers.Tokenizer(
        tokenizers.models.BPE(
            {piece: index for index, piece in enumerate(pieces)},
            [("▁", "a"), ("<", "s"), ("<s", ">")],
            unk_token="<unk>",
            byte_fallback=True,
        )
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    inner.add_special_tokens(["<unk>", "<s>"])
    inner.save(str(tmp_path / "tokenizer.json"))

    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.opening == (1,)
    assert spell(tokenizer, tokenizer.encode("a <s> 漢")) == " a <s> 漢"
    assert tokenizer.encode_markup("a<s>a") == inner.encode("a<s>a", add_special_tokens=False).ids


def test_truncation_saved_in_the_file_is_ignored(coder_copy):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    edit_json(coder_copy / "tokenizer.json", truncation=truncation)
    assert len(Tokenizer(coder_copy).encode("?" * 20)) == 20


@pytest.mark.parametrize(
    ("model", "problem"), [({"type": "Unigram"}, "Unigram tokenizers"), ({}, "is not a tokenizer")]
)
def test_a_tokenizer_that_we_cant_read(coder_copy, model, problem):
    edit_json(coder_copy / "tokenizer.json", model=model)
    with pytest.raises(InferenceError, match=problem):
        Tokenizer(coder_copy)


def test_a_tokenizer_larger_than_its_model(smollm_folder):
    with pytest.raises(InferenceError, match="has 49,152 tokens, but the model has 448"):
        InputProcessor(smollm_folder, vocab=448, context=256)
