"""Requests in the shapes that agents send to /v1/chat/completions."""

import json
import re

import pytest

from tests.playground.api.steered import CONTEXT, calling
from tests.playground.api.ways import objects_of, post, posting, said, text_in

CHAT = "/v1/chat/completions"
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
SYSTEM = {"role": "system", "content": "You are an agent."}
RUN = {"name": "run", "arguments": '{"command":"ls"}'}
CALL = {"id": "call_1", "type": "function", "function": RUN}
COMMAND = {
    "type": "object",
    "properties": {"command": {"type": "string"}},
    "required": ["command"],
}


def function(name, **fields):
    return {"type": "function", "function": {"name": name, "description": "A tool.", **fields}}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def after_a_call(assistant, result):
    answer = {"role": "tool", "tool_call_id": "call_1", "content": result}
    return [SYSTEM, *said("List it."), {"role": "assistant", **assistant}, answer]


FETCH = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "url": {"type": "string", "format": "uri"},
        "wait": {"type": "integer", "exclusiveMinimum": 0, "maximum": 2**53 - 1},
    },
}
LINE = {"anyOf": [{"type": "integer", "exclusiveMinimum": 0}, {"type": "null"}]}
FILE = {"type": "object", "properties": {"line": LINE}, "additionalProperties": False}
FILES = {"type": "object", "properties": {"files": {"type": "array", "minItems": 1, "items": FILE}}}
SHAPES = {
    "opencode": {
        "messages": after_a_call(
            {"content": "", "reasoning_content": "A listing.", "tool_calls": [CALL]}, "a.py"
        ),
        "tools": [function("run", parameters=COMMAND), function("fetch", parameters=FETCH)],
        "tool_choice": "auto",
        "max_tokens": 32000,
        **STREAM,
    },
    "cline": {
        "messages": [
            *after_a_call({"content": "I will.", "tool_calls": [CALL]}, '[{"result":"a.py"}]'),
            *said("A reminder."),
            *said("Another."),
        ],
        "tools": [function("run", parameters=COMMAND), function("read", parameters=FILES)],
        "tool_choice": "auto",
        "max_tokens": 26697,
        **STREAM,
    },
    "qwen": {
        "messages": after_a_call({"content": None, "tool_calls": [CALL]}, parts("a", ".py")),
        "tools": [function("run", parameters=COMMAND), function("goal")],
        "max_tokens": 32000,
        **STREAM,
    },
    "mini-swe-agent": {
        "messages": after_a_call(
            {
                "content": None,
                "tool_calls": [CALL | {"index": 0}],
                "function_call": None,
                "provider_specific_fields": {"refusal": None},
            },
            "a.py",
        ),
        "tools": [function("run", parameters=COMMAND)],
    },
}


@pytest.mark.parametrize("client", SHAPES)
def test_an_agents_second_turn(steered, model, client):
    model.says(calling("run", command="cat a.py"))
    with posting(steered, CHAT, {"model": "hotloop", **SHAPES[client]}) as connection:
        sent = list(objects_of(connection.getresponse()))
    endings = [choice["finish_reason"] for chunk in sent for choice in chunk["choices"]]
    assert (endings[-1], sent[-1]["usage"]["prompt_tokens"] > 0) == ("tool_calls", True)
    assert re.search(r'"run", "arguments": \{"command": "ls"\}.*a\.py', model.read(), re.DOTALL)


def test_aiders_examples_and_its_reminder_after_the_request(steered, model):
    model.says("a.py")
    example = [*said("An example."), {"role": "assistant", "content": "Its answer."}]
    messages = [SYSTEM, *example, *said("Edit it."), SYSTEM | {"content": "Keep the format."}]
    body = {"model": "hotloop", "messages": messages, "stream": True, "temperature": 0}
    with posting(steered, CHAT, body) as connection:
        assert "".join(map(text_in, objects_of(connection.getresponse()))) == "a.py"
    assert re.search(".*".join(message["content"] for message in messages), model.read(), re.DOTALL)


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_is_refused_in_the_words_that_make_agents_compact(steered, stream):
    status, answer = post(steered, CHAT, {"messages": said("word " * CONTEXT), "stream": stream})
    error = json.loads(answer)["error"]
    assert (status, error["code"]) == (400, "prompt_too_long")
    words = r"This model's maximum context length is (\d+) tokens.* resulted in (\d+) tokens"
    held, needed = map(int, re.match(words, error["message"]).groups())
    assert needed > held == CONTEXT
