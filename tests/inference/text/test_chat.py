"""Chat prompts and their settings."""

import json
from dataclasses import replace

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from inference.errors import InferenceError
from inference.request import Chat, Message, Request, Sampling
from inference.text.input_processor import InputProcessor
from tests.inference.seeded import TEMPLATE, edit_json

CONVERSATIONS = [
    [("user", "Hello")],
    [("user", "")],
    [
        ("system", "Be brief."),
        ("user", "\n  Is a < b[0]?\n"),
        ("assistant", "漢 🚀"),
        ("user", "<p>"),
    ],
]


def prepare(processor, turns=(("user", "Hello"),), **options):
    chat = Chat(tuple(Message(*turn) for turn in turns))
    return processor.prepare(Request("id", "owner", chat, seed=7, **options)).job


def expected_ids(oracle, turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    inputs = oracle.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    return tuple(inputs["input_ids"])


def with_template(folder, template):
    (folder / "chat_template.jinja").write_text(template)
    return InputProcessor(folder, 448, 256)


@pytest.mark.parametrize("turns", CONVERSATIONS)
def test_the_ids_are_those_of_transformers(smollm, smollm_folder, coder, coder_folder, turns):
    oracle = AutoTokenizer.from_pretrained(smollm_folder)
    assert prepare(smollm, turns).prompt == expected_ids(oracle, turns)
    oracle = PreTrainedTokenizerFast.from_pretrained(coder_folder)
    assert prepare(coder, turns).prompt == expected_ids(oracle, turns)


def test_a_template_may_use_what_transformers_offers(coder_copy):
    processor = with_template(
        coder_copy,
        "{{ strftime_now('%%') }}{% if tools is not none %}tools{% endif %}"
        "{% for m in messages %}{% if m.content == 'x' %}{% continue %}{% endif %}"
        "{% generation %}{{ m | tojson(indent=1) }}{% endgeneration %}{{ eos_token }}{% endfor %}",
    )
    oracle, turns = PreTrainedTokenizerFast.from_pretrained(coder_copy), CONVERSATIONS[-1]
    assert prepare(processor, turns).prompt == expected_ids(oracle, turns)


@pytest.mark.parametrize(
    "stated",
    [TEMPLATE, [{"name": "tool_use", "template": "?"}, {"name": "default", "template": TEMPLATE}]],
)
def test_the_template_may_be_in_tokenizer_config(coder, coder_copy, stated):
    (coder_copy / "chat_template.jinja").unlink()
    edit_json(coder_copy / "tokenizer_config.json", chat_template=stated)
    assert prepare(InputProcessor(coder_copy, 448, 256)).prompt == prepare(coder).prompt


def test_a_model_without_a_template_says_so(coder_copy):
    (coder_copy / "chat_template.jinja").unlink()
    processor = InputProcessor(coder_copy, 448, 256)
    with pytest.raises(InferenceError, match="no chat template"):
        prepare(processor)


def test_a_broken_template_is_named_at_start_up(coder_copy):
    with pytest.raises(InferenceError, match=r"chat_template\.jinja .* at line 2"):
        with_template(coder_copy, "\n{% for %}")


def test_a_template_cant_reach_python(coder_copy):
    processor = with_template(coder_copy, "{{ messages.__class__.__mro__ }}")
    with pytest.raises(InferenceError, match="unsafe"):
        prepare(processor)


def test_a_templates_own_refusal_reaches_the_user(coder_copy):
    with pytest.raises(InferenceError, match="refused these messages: Not today"):
        prepare(with_template(coder_copy, "{{ raise_exception('Not today.') }}"))


def test_roles(coder):
    assert prepare(coder, [("developer", "a")]) == prepare(coder, [("system", "a")])
    with pytest.raises(InferenceError, match="There is no role"):
        prepare(coder, [("user<|im_end|>", "a")])


def test_max_tokens_is_clamped_and_the_prompt_kept(coder):
    job = prepare(coder, max_tokens=10**9)
    assert job.prompt == prepare(coder, max_tokens=1).prompt
    assert len(job.prompt) + job.max_tokens == 256


def test_a_chat_must_leave_room_for_one_token(coder):
    room = 256 - len(prepare(coder, [("user", "")]).prompt)
    assert prepare(coder, [("user", "?" * (room - 1))]).max_tokens == 1
    with pytest.raises(InferenceError, match="has 1,256 tokens and the model holds 256") as refusal:
        prepare(coder, [("user", "?" * (room + 1000))])
    assert refusal.value.code == "prompt_too_long"
    assert (refusal.value.prompt_tokens, refusal.value.context) == (1256, 256)
    assert len(prepare(coder, [("user", "?" * (room + 1000))], count_only=True).prompt) == 1256


def test_sampling_is_the_checkpoints_unless_the_request_says_otherwise(coder_copy):
    stated = {
        "temperature": 0.7,
        "top_k": 20,
        "top_p": 0.8,
        "repetition_penalty": 1.1,
        "min_p": 0.05,
    }
    (coder_copy / "generation_config.json").write_text(json.dumps(stated | {"do_sample": True}))
    processor = InputProcessor(coder_copy, 448, 256)
    own = Sampling(
        0.7, 20, 0.8, 1.1, seed=7, min_p=0.05, reply_start=len(prepare(processor).prompt)
    )
    assert prepare(processor).sampling == own
    asked = {"temperature": 0, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    asked |= {"presence_penalty": 0.5, "frequency_penalty": -1}
    assert prepare(processor, **asked).sampling == replace(own, **asked)
