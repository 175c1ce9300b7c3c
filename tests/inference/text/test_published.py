"""Prompts and replies with the tokenizers and templates of published models, without weights."""

import json
import shutil
from datetime import datetime
from functools import cache
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from inference.models.loading.config import read_architecture
from inference.request import Chat, Edit, Message, Request, SourceFile, ToolCall
from inference.text.input_processor import InputProcessor
from tests.inference.text.chatting import tool
from tests.inference.text.completing import markup, prepare, sent, spell

GRANITE = "ibm-granite/granite-3.3-2b-instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
TURN_ENDS = {GRANITE: "<|end_of_text|>", GRANITE_MOE: "<|end_of_text|>", SMOLLM3: "<|im_end|>"}
CALLS = dict.fromkeys(TURN_ENDS, "<|tool_call|>[CALL]") | {
    SMOLLM3: "<tool_call>\nCALL\n</tool_call>"
}


@cache
def published(name):
    folder = Path(snapshot_download(name, allow_patterns=["*config.json", "*token*", "*.jinja"]))
    processor = InputProcessor(folder, read_architecture(folder).vocab, 1024)
    return folder, processor, processor.tokenizer


def ask(processor, prompt):
    return processor.prepare(Request("id", "owner", prompt, seed=0))


def chat(processor, *turns):
    return ask(processor, Chat(tuple(Message(*turn) for turn in turns)))


@pytest.mark.parametrize("name", TURN_ENDS)
def test_a_chat_is_that_of_transformers_with_thinking_off_and_todays_date(name):
    folder, processor, tokenizer = published(name)
    turns = [("user", "Is a < b?"), ("assistant", "漢 🚀"), ("user", "Why?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    oracle = AutoTokenizer.from_pretrained(folder)

    def expected(messages, **options):
        options |= {"add_generation_prompt": True, "enable_thinking": False, "return_dict": True}
        return tuple(oracle.apply_chat_template(messages, **options)["input_ids"])

    prompt = chat(processor, *turns).job.prompt
    assert prompt == expected(messages)
    assert str(datetime.now().astimezone().year) in spell(tokenizer, prompt)

    # These templates drop earlier calls, so the model's own words for one are put in the content.
    own = tool("f", a={"description": "It's <a> or [b].\n"})
    function = {
        "name": "f",
        "description": own.description,
        "parameters": json.loads(own.parameters),
    }
    call = Message("assistant", "", (ToolCall("1", "f", '{"a":1}'),))
    written = CALLS[name].replace("CALL", '{"name": "f", "arguments": {"a": 1}}')
    messages[1:] = [{"role": "assistant", "content": written}, {"role": "tool", "content": "2"}]
    prompt = ask(
        processor, Chat((Message(*turns[0]), call, Message("tool", "2")), (own,))
    ).job.prompt
    assert prompt == expected(messages, tools=[{"type": "function", "function": function}])


@pytest.mark.parametrize("name", TURN_ENDS)
def test_a_users_control_tokens_stay_text(name):
    _, processor, tokenizer = published(name)

    def controls(text):
        prompt = chat(processor, ("system", text), ("user", text)).job.prompt
        return [token for token in prompt if token in tokenizer.controls.values()]

    some = [name for name in tokenizer.controls if "reserved" not in name and "/" not in name]
    assert controls("".join(some)) == controls("plain")


@pytest.mark.parametrize(("name", "end"), TURN_ENDS.items())
def test_a_chat_and_an_edit_end_with_the_turn(name, end):
    _, processor, tokenizer = published(name)
    for prompt in (Chat((Message("user", "Hi"),)), Edit("<p>a</p>", "Mark it as code.")):
        prepared = ask(processor, prompt)
        text, _ = prepared.detokenizer.feed(tokenizer.encode_markup(f"<code>a</code>{end}more"))
        assert text + prepared.detokenizer.flush() == "<code>a</code>"
        assert tokenizer.controls[end] in prepared.job.stop_tokens


def test_granite_fills_in_the_middle_in_its_own_spelling():
    _, processor, tokenizer = published(GRANITE)
    alone = prepare(processor, "a = 1\nb = 2\nc = ", "\nprint(c)", "a.py")
    assert (
        markup(tokenizer, alone)
        == "<fim_prefix>a = 1\n<fim_suffix>\nprint(c)<fim_middle>b = 2\nc = "
    )
    assert sent(tokenizer, alone, "'<filename'<filename>b.py") == "'<filename'"
    among = prepare(processor, "P", "S", "a.py", (SourceFile("b.py", "b = 1"),))
    assert markup(tokenizer, among) == (
        "<fim_prefix><reponame>project\n<filename>b.py\nb = 1\n<filename>a.py\n"
        "<fim_suffix>S<fim_middle>P"
    )


@pytest.mark.parametrize(
    ("family", "trained"),
    [("qwen2", True), ("qwen3", False), ("qwen3_moe", True), ("granitemoe", False)],
)
def test_the_family_says_whether_the_markers_were_trained(qwen_folder, tmp_path, family, trained):
    shutil.copytree(qwen_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    processor = InputProcessor(tmp_path, 4096, 256)
    assert processor.fill_in_middle == trained
    assert ("after" in markup(processor.tokenizer, prepare(processor, "a", "after"))) == trained
