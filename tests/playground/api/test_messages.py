"""What only Anthropic's routes have, and the requests that Claude Code makes."""

import json
import re

import pytest

from inference.errors import InferenceError
from playground.api.anthropic.bodies import Thinking
from playground.api.options import UNSEEN
from tests.playground.api.conversations import anthropic_sdk
from tests.playground.api.steered import CONTEXT, calling
from tests.playground.api.ways import post, said

HELLO = {"model": "any", "messages": said("Hello"), "max_tokens": 100}
OBJECT = {"type": "object", "properties": {}}


def text(words):
    return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def sdk(steered):
    with anthropic_sdk(steered) as client:
        yield client


def test_the_count_is_the_prompts_even_past_the_context(sdk, model):
    model.says("")
    asked = {"model": "any", "messages": said("Hello"), "system": "Be brief."}
    asked["tools"] = [{"name": "now", "input_schema": OBJECT}]
    count = sdk.messages.count_tokens(**asked).input_tokens
    long = sdk.messages.count_tokens(model="any", messages=said("word " * CONTEXT))
    assert (model.jobs, long.input_tokens > CONTEXT) == ([], True)
    sdk.messages.create(**asked, max_tokens=1)
    assert count == len(model.jobs[0].prompt)


def test_a_stop_sequence_is_named_and_a_full_context_is_told_from_a_limit(sdk, model):
    model.says("one, two; three")
    stopped = sdk.messages.create(**HELLO, stop_sequences=["!", ";"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", ";")
    assert stopped.content[0].text == "one, two"
    model.says("x" * CONTEXT, groups=(500,))
    full = sdk.messages.create(**HELLO | {"max_tokens": CONTEXT})
    assert full.stop_reason == "model_context_window_exceeded"


def test_a_last_message_from_the_assistant_is_continued(sdk, model):
    model.says(" is blue.")
    begun = [*said("Why?"), {"role": "assistant", "content": "The sky"}]
    assert sdk.messages.create(**HELLO | {"messages": begun}).content[0].text == " is blue."
    assert model.read().endswith("assistant\nThe sky")


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_is_refused_in_the_words_that_claude_code_reads(sdk, stream):
    import anthropic

    with pytest.raises(anthropic.BadRequestError) as refused:
        sdk.messages.create(**HELLO | {"messages": said("word " * CONTEXT)}, stream=stream)
    error = refused.value.body["error"]
    counts = re.match(r"prompt is too long: (\d+) tokens > (\d+) maximum", error["message"])
    assert (error["type"], int(counts[2])) == ("invalid_request_error", CONTEXT - 1)
    assert int(counts[1]) > CONTEXT


def test_a_failure_in_mid_stream_is_an_error_event(sdk, model):
    import anthropic

    model.says("Hi", then=InferenceError("engine_timeout", "The GPU stalled."))
    with pytest.raises(anthropic.APIStatusError, match="The GPU stalled") as failed:
        list(sdk.messages.create(**HELLO, stream=True))
    assert failed.value.body["error"]["type"] == "api_error"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "no built-in tools"),
        ({"tool_choice": {"type": "tool"}}, "must have a name"),
        ({"messages": said([{"type": "image", "source": {}}])}, "has the type 'image'"),
        ({"context_management": {"edits": [{"type": "compact"}]}}, "Leave context_management out"),
        ({"container": "box"}, "doesn't support container"),
        ({"stop_sequence": "x"}, "stop_sequence is not a known field"),
        ({"messages": []}, "at least one message"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(steered, fields, cause):
    status, answer = post(steered, "/v1/messages", HELLO | fields)
    answer = json.loads(answer)
    assert (status, answer["type"], answer["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert cause in answer["error"]["message"]


def test_a_session_in_the_shape_of_claude_codes(sdk, model):
    history = [
        {"role": "user", "content": [text("A reminder."), text("Show the logo.")]},
        {"role": "system", "content": [text("The shell is bash.")]},
    ]
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **OBJECT}
    settings = {
        "model": "claude-of-any-name",
        "max_tokens": 32000,
        "tools": [
            {"name": "Find", "description": "Loads a tool.", "input_schema": schema},
            {"name": "Paint", "input_schema": schema, "defer_loading": True},
        ],
        "metadata": {"user_id": '{"session_id": "1"}'},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
        "betas": ["interleaved-thinking-2025-05-14"],
    }

    def ask(version):
        system = [text(f"x-anthropic-billing-header: cc_version={version};"), text("You help.")]
        with sdk.beta.messages.stream(messages=history, system=system, **settings) as stream:
            return stream.get_final_message()

    model.says(f"I lack a tool.</think>{calling('Find')}")
    thinking, call = ask(1).content
    assert (thinking.thinking, call.name, call.input) == ("", "Find", {})
    assert Thinking.model_validate(thinking.to_dict()).reasoning() == "I lack a tool."
    seen = [words in model.read() for words in ("You help.", "is bash.", "billing", "Paint")]
    assert seen == [True, True, False, False]

    found = [{"type": "tool_reference", "tool_name": "Paint"}, {"type": "image", "source": {}}]
    history.append({"role": "assistant", "content": [thinking, call]})
    history += said([{"type": "tool_result", "tool_use_id": call.id, "content": found}])
    model.says(f"</think>{calling('Paint')}")
    assert [block.name for block in ask(2).content] == ["Paint"]
    assert UNSEEN in model.read()
