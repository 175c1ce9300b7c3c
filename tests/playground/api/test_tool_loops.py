"""OpenAI's and Anthropic's SDKs finish a tool loop, against `hotloop up` and a real model."""

import pytest

from tests.playground.api import conversations
from tests.playground.api.conversations import conversation

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("way", conversations.SDKS)
def test_a_tool_is_called_and_its_result_is_in_the_answer(stack, way):
    with conversation(stack, way, "What is the weather in Paris?", {"weather": CITY}) as talk:
        first = talk.ask("required", parallel=False)
        assert (first.calls, first.ending) == ([("weather", {"city": "Paris"})], "tool_calls")
        talk.answer("It is 23 degrees in Paris.")
        second = talk.ask("none", limit=40)
    assert ("23" in second.text, second.ending) == (True, "stop")
    assert second.cached_tokens >= first.prompt_tokens
