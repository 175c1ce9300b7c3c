"""The official SDKs' tool loops and schemas, against `hotloop up` and a real model."""

import json

import pytest

from tests.playground.api import conversations
from tests.playground.api.conversations import conversation
from tests.playground.api.ways import post, said

QUESTION = "What is the weather in Paris?"


def object_of(**properties):
    rules = {"type": "object", "properties": properties, "required": [*properties]}
    return rules | {"additionalProperties": False}


@pytest.mark.parametrize("way", conversations.SDKS)
def test_a_tool_is_called_and_its_result_is_in_the_answer(stack, way):
    tools = {"weather": object_of(city={"type": "string"})}
    with conversation(stack, way, QUESTION, tools) as talk:
        first = talk.ask("required", parallel=False)
        assert (first.calls, first.ending) == ([("weather", {"city": "Paris"})], "tool_calls")
        talk.answer("It is 23 degrees in Paris.")
        second = talk.ask(limit=40)
    assert ("23" in second.text, second.ending) == (True, "stop")
    assert second.cached_tokens >= first.prompt_tokens


@pytest.mark.parametrize("way", ["chat", "responses", "messages", "socket"])
def test_a_reply_follows_its_schema(stack, way):
    with conversation(stack, way, QUESTION) as talk:
        turn = talk.ask(schema=object_of(oktas={"enum": [3, 7]}))
    assert json.loads(turn.text) in ({"oktas": 3}, {"oktas": 7})


@pytest.mark.parametrize("allowed", ["weather", "clock"])
def test_only_an_allowed_tool_is_called(stack, allowed):
    tools = {
        name: {"type": "function", "function": {"name": name}} for name in ("weather", "clock")
    }
    choice = {"mode": "required", "tools": [tools[allowed]]}
    body = {"messages": said(QUESTION), "tools": [*tools.values()], "max_tokens": 20}
    body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": choice}
    message = json.loads(post(stack, "/v1/chat/completions", body)[1])["choices"][0]["message"]
    assert (message["content"], message["tool_calls"][0]["function"]["name"]) == (None, allowed)
