"""A conversation's prompt goes on from the tokens that the model read and wrote."""

import re
from dataclasses import replace

import pytest

from inference import limits
from inference.request import Message, ToolCall
from inference.text.transcripts import Transcripts
from tests.inference.text.chatting import HELLO, TEMPLATES, TOOLS, respelt, tool
from tests.inference.text.completing import spell

SYSTEM, MORE = Message("system", "Be brief."), Message("user", "More")
CALL = ToolCall("a1b2c3d4e", "read_write", '{"path": "é", "text": "a", "tags": [1.0]}')
RESULT = Message("tool", "Written.", tool_call_id="theirs")


def goes_on_from(said, prepared):
    return prepared.job.prompt[: len(said.tokens)] == said.tokens


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_respelt_reply_is_followed_by_what_the_template_would_add(family, name):
    model, fields = family(name), {"tools": TOOLS, "reasoning": True, "owner": "respelling"}
    thought = "<think>Hm.</think>" if name in ("qwen", "smollm3") else ""
    turns = [(f" So.\n\n{model.dialect.write([CALL])}", RESULT), ("Done. \n", MORE)] * 2
    messages = [SYSTEM, HELLO]
    for reply, answer in turns:
        said = model.says(thought + reply, *messages, **fields)
        messages += [respelt(said.message), answer]
        prepared = model.prepare(*messages, **fields)
        assert goes_on_from(said, prepared)
        added = spell(model.tokenizer, prepared.job.prompt[len(said.tokens) :])
        assert added.startswith("<|im_end|>")
        assert added.count(answer.content) == 1
        afresh = model.markup(*messages, **fields | {"owner": "another"})
        assert re.sub("0{8}[12]", CALL.id, afresh).endswith(added)


@pytest.mark.parametrize(("added", "is_ours"), [("false", True), ("true", False)])
def test_a_client_may_fill_in_a_parameters_default(family, added, is_ours):
    model, tools = family("qwen"), (tool("edit", all={"type": "boolean", "default": False}),)
    said = model.says(model.dialect.write([ToolCall("0", "edit", "{}")]), tools=tools)
    sent = Message("assistant", "", (ToolCall("0", "edit", f'{{"all": {added}}}'),))
    assert goes_on_from(said, model.prepare(HELLO, sent, RESULT, tools=tools)) == is_ours


def test_what_a_client_changes_is_shown_as_it_was_sent(family):
    model, own = family("qwen"), {"owner": "changing"}
    first = model.says("One.  ", HELLO, **own)
    second = model.says("Two.  ", HELLO, first.message, MORE, **own)
    messages = [HELLO, first.message, MORE, respelt(second.message), MORE]
    assert goes_on_from(second, model.prepare(*messages, **own))

    edited = model.prepare(*messages[:3], Message("assistant", "Three."), MORE, **own)
    assert goes_on_from(first, edited)
    assert "Three." in spell(model.tokenizer, edited.job.prompt)
    for changed, fields in [
        ([MORE, *messages[1:]], {}),
        (messages, {"tools": TOOLS}),
        (messages, {"reasoning": True}),
    ]:
        assert model.markup(*changed, **own, **fields) == model.markup(*changed, **fields)
    assert "Two.  " not in model.markup(*messages, owner="another")


@pytest.mark.parametrize(
    ("reply", "fields"), [("One, secret", {"stop": (", secret",)}), ("One<|fim_pad|>", {})]
)
def test_what_the_client_never_saw_does_not_come_back(family, reply, fields):
    model = family("plain")
    messages = (HELLO, model.says(reply, owner="unseen", **fields).message, MORE)
    assert model.markup(*messages, owner="unseen") == model.markup(*messages)


def test_old_reasoning_makes_way_when_room_is_short(family):
    model = family("qwen", context=256)
    said = model.says(f"<think>{'?' * 100}</think>So.", reasoning=True)
    assert "?" in model.markup(HELLO, said.message, MORE, reasoning=True)
    assert "?" not in model.markup(HELLO, said.message, Message("user", "!" * 150), reasoning=True)


@pytest.mark.parametrize("name", ["mistral_ids", "mistral_list"])
def test_a_result_names_the_id_that_the_model_gave_its_call(family, name):
    model, calls = family(name), (replace(CALL, id="zzzzzzzzz"), CALL)
    said = model.says(model.dialect.write(calls), tools=TOOLS)
    results = [Message("tool", f" to {number}", tool_call_id=number) for number in "10"]
    markup = model.markup(HELLO, said.message, *results, tools=TOOLS)
    assert markup.endswith(f"[INST]zzzzzzzzz to 0[/INST][INST]{CALL.id} to 1[/INST]")


def test_a_system_message_that_follows_the_users_latest_is_shown_once(family):
    moving = (
        "{{ messages[0].content if messages[0].role == 'system' and messages[-1].role == 'user' }}"
    )
    model = family("mistral_list", moving)
    said = model.says("Done. ", SYSTEM, HELLO, tools=TOOLS)
    prepared = model.prepare(SYSTEM, HELLO, said.message, MORE, tools=TOOLS)
    assert goes_on_from(said, prepared)
    assert SYSTEM.content not in spell(model.tokenizer, prepared.job.prompt[len(said.tokens) :])


def test_the_oldest_transcripts_are_forgotten(monkeypatch):
    monkeypatch.setattr(limits, "CACHED_TOKENS", 2500)
    transcripts = Transcripts()
    for key in (b"a", b"b", b"b", b"c"):
        transcripts.add(key, range(1000))
    assert [bool(transcripts.get(key)) for key in (b"a", b"b", b"c")] == [False, True, True]


def test_only_new_turns_are_tokenised_when_the_replies_are_not_ours(family, monkeypatch):
    model, read = family("plain"), []
    messages = [SYSTEM, HELLO, Message("assistant", "Theirs."), MORE]
    model.prepare(*messages[:2], owner="rewriting")
    encode = model.tokenizer.encode_markup
    monkeypatch.setattr(model.tokenizer, "encode_markup", lambda t: read.append(t) or encode(t))
    prompt = model.prepare(*messages, owner="rewriting").job.prompt
    assert [m.content in "".join(read) for m in messages] == [False, False, True, True]
    assert list(prompt) == encode(spell(model.tokenizer, prompt))
    model.prepare(*messages, owner="a stranger")
    assert SYSTEM.content in "".join(read)
