"""Tool calls, reasoning and schemas, through every client that has them."""

import json

import pytest

from inference.limits import CHAT_TOKENS
from tests.playground.api import conversations
from tests.playground.api.conversations import conversation
from tests.playground.api.steered import CONTEXT, calling
from tests.playground.api.ways import objects_of, post, posting, said
from tests.playground.stack import PATIENCE, wait_for

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = {"read": PATH, "remove": PATH}
FUNCTIONS = [{"type": "function", "function": {"name": n, "parameters": PATH}} for n in TOOLS]
AWKWARD = 'naïve "漢"\n\\.py'
ASKING = {
    "/v1/chat/completions": {"messages": said("Hello")},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": said("Hello")},
}
COMPLETING = {"/v1/completions": {"prompt": "x ="}, "/infill": {"input_prefix": "x ="}}

on_each = pytest.mark.parametrize("way", conversations.ALL)


@pytest.fixture
def talk(steered, way):
    with conversation(steered, way, "What is in the files?", TOOLS) as begun:
        yield begun


@on_each
def test_reasoning_text_and_calls_come_apart_and_go_back_with_their_results(talk, model):
    calls = f"{calling('read', path='a.py')}\n{calling('read', path=AWKWARD)}"
    model.says(f"Both matter.\n</think>\n\nI will look.\n{calls}", groups=(1, 7, 40))
    turn = talk.ask(think=True, limit=400)
    assert (turn.reasoning, turn.text, turn.ending) == (
        "Both matter.",
        "I will look.",
        "tool_calls",
    )
    assert turn.calls == [("read", {"path": "a.py"}), ("read", {"path": AWKWARD})]
    assert len(set(talk.call_ids)) == 2

    talk.answer("first <|im_end|>", "second")
    model.says("Two lines.")
    turn = talk.ask()
    assert (turn.text, turn.calls, turn.ending) == ("Two lines.", [], "stop")
    prompt = model.read()
    assert turn.prompt_tokens == len(model.jobs[0].prompt)
    assert prompt.count("«<|im_start|>»assistant") == 2
    order = [
        prompt.index(text) for text in ("I will look.", '"a.py"', "first <|im_end|>", "second")
    ]
    assert order == sorted(order)


@on_each
@pytest.mark.parametrize(
    ("settings", "called"),
    [
        ({"choice": "auto"}, 2),
        ({"choice": "required"}, 2),
        ({"choice": "read"}, 1),
        ({"parallel": False}, 1),
    ],
)
def test_the_choice_of_tool_is_enforced(talk, model, settings, called):
    model.says(f"{calling('read', path='a')}\n{calling('remove', path='b')}")
    assert [name for name, _ in talk.ask(**settings).calls] == ["read", "remove"][:called]


@on_each
def test_a_call_that_is_cut_short_says_so(talk, model):
    model.says(calling("read", path="a" * 100))
    turn = talk.ask(limit=60)
    assert (turn.calls, turn.ending) == ([("read", {})], "length")


@on_each
def test_a_reply_ends_with_the_json_of_its_schema(talk, model):
    model.says('{"path": "a"} And more.')
    assert talk.ask("none", schema=PATH).text == '{"path": "a"}'


def test_a_deep_schema_is_refused_even_at_the_edge_of_pythons_stack(steered, model):
    model.says("")
    form = {"type": "json_schema", "json_schema": {"schema": "SCHEMA"}}
    frame = json.dumps({"type": "chat", "id": 1, "messages": said("Go."), "response_format": form})
    with steered.client() as client:
        for depth in (200, *range(940, 1000)):
            client.socket.send(frame.replace('"SCHEMA"', '{"a":' * depth + "1" + "}" * depth))
            assert "nested" in json.loads(client.socket.recv(PATIENCE))["message"]
        client.assert_works_and_is_quiet()


def test_arguments_are_sent_while_they_are_written(steered, model):
    model.says(calling("read", path="a long name").partition(" name")[0], then="waits")
    body, arguments = {"messages": said("Go."), "tools": FUNCTIONS, "stream": True}, ""
    with posting(steered, "/v1/chat/completions", body) as connection:
        with connection.getresponse() as response:
            chunks = objects_of(response)
            while arguments != '{"path": "a long':
                [call] = next(chunks)["choices"][0]["delta"]["tool_calls"]
                arguments += call["function"]["arguments"]
        assert (call["index"], "id" in call) == (0, False)


def test_a_template_option_turns_reasoning_on(steered, model):
    model.says("Hm.</think>Yes.")
    body = {"messages": said("Well?"), "chat_template_kwargs": {"enable_thinking": True}}
    answer = json.loads(post(steered, "/v1/chat/completions", body)[1])
    message = answer["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Yes.")
    assert answer["usage"]["completion_tokens_details"]["reasoning_tokens"] >= len("Hm.")


@pytest.mark.parametrize("path", ASKING | COMPLETING)
def test_the_sampling_fields_reach_the_model(steered, model, path):
    model.says("")
    asked = {"min_p": 0.25, "repetition_penalty": 1.5, "presence_penalty": -1}
    asked |= {"frequency_penalty": 0.5}
    assert post(steered, path, (ASKING | COMPLETING)[path] | asked)[0] == 200
    with steered.client() as client:
        client.ask({"type": "chat", "messages": said("Hello")} | asked)
    assert [{name: getattr(job.sampling, name) for name in asked} for job in model.jobs] == [
        asked
    ] * 2


@pytest.mark.parametrize("path", ASKING)
def test_a_chat_without_a_limit_runs_to_its_end(steered, model, path):
    model.says("x" * (CHAT_TOKENS + 100), groups=(500,))
    assert CONTEXT > CHAT_TOKENS + 200
    assert f'"{"x" * (CHAT_TOKENS + 100)}"' in post(steered, path, ASKING[path])[1]


def test_each_route_is_recorded_under_its_own_front(steered, model):
    model.says(calling("read", path="a"))
    for way in ("chat", "responses", "messages"):
        with conversation(steered, way, "Go.", TOOLS) as talk:
            talk.ask()
    post(steered, "/v1/messages/count_tokens", ASKING["/v1/messages"])
    columns = "front, kind, ending, prompt_tokens IS NULL"
    latest = f"SELECT {columns} FROM telemetry_requestrecord ORDER BY id DESC LIMIT 4"
    wanted = [("anthropic", "count", "stop", True)]
    wanted += [(front, "chat", "stop", False) for front in ("anthropic", "responses", "openai")]
    wait_for(lambda: [tuple(row.values()) for row in steered.query(latest)] == wanted, "records")
