"""The client for OpenAI-compatible servers, with the real SDK and a scripted server."""

import json
import threading

import pytest

from agent import AgentError
from agent.models.openai_client import OpenAIClient
from agent.models.split import SplitClient
from inference.events import Delta, Done, Failed, Queued, Stats, join_calls
from inference.request import (
    Chat,
    Completion,
    Edit,
    Message,
    Request,
    ResponseFormat,
    Tool,
    ToolCall,
)
from tests.agent.openai_server import SILENCE, Refusal, calls, chunk, openai_server, says

HELLO = Chat((Message("user", "Hello"),))
WITH_TOOLS = Chat(
    HELLO.messages, (Tool("read"), Tool("answer")), "required", parallel_tool_calls=False
)


def request(prompt):
    return Request("id", "local", prompt, seed=1 << 40, max_tokens=100, temperature=0)


def ask(*answers, prompt=HELLO, **options):
    with openai_server(*answers) as server, OpenAIClient(server.url, "m", **options) as client:
        return list(client.stream(request(prompt))), server


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Delta))


def test_a_conversation_goes_out_and_one_call_comes_back():
    turn = (
        Message("assistant", "", (ToolCall("0", "read", '{"pa'),)),
        Message("tool", "x", tool_call_id="0"),
    )
    messages = (*HELLO.messages, *turn, *turn)
    chat = Chat(messages, WITH_TOOLS.tools, "required", ("read",), parallel_tool_calls=False)
    second = chunk(tool_calls=[{"index": 1, "function": {"name": "answer"}}])
    usage = {"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 9}}
    events, server = ask([*calls("read", path="a.py"), second, usage], prompt=chat)

    [body], deltas, stats = server.bodies, events[1:-1], events[-1].stats
    assert [tool["function"]["name"] for tool in body["tools"]] == ["read"]
    assert (body["model"], body["tool_choice"]) == ("m", "required")
    sent = [message["tool_calls"][0] for message in body["messages"][1::2]]
    assert [call["id"] for call in sent] == ["call00001", "call00002"]
    assert [message["tool_call_id"] for message in body["messages"][2::2]] == [
        call["id"] for call in sent
    ]
    assert json.loads(sent[0]["function"]["arguments"]) == {"unparsed": '{"pa'}
    [call] = join_calls(piece for delta in deltas for piece in delta.calls)
    assert (call.name, call.arguments) == ("read", '{"path": "a.py"}')
    assert sum(len(delta.token_ids) for delta in deltas) == stats.output_tokens == 9
    assert (stats.prompt_tokens, stats.passes, stats.tokens_per_second) == (50, 0, None)


@pytest.mark.parametrize("key", ["", "ours"])
def test_nothing_of_the_environment_is_sent(monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: private\nX-Team: private")
    with openai_server(says("No")) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        moved = Refusal(307, "Moved", {"Location": f"{other.url}/chat/completions"})
        events, server = ask(moved, key=key)
        with pytest.raises(AgentError, match="not an address"):
            OpenAIClient("", "m")
    assert "private" not in str(server.headers[0])
    assert server.headers[0]["Authorization"] == (f"Bearer {key}" if key else None)
    assert ("307" in events[-1].message, other.bodies) == (True, [])


@pytest.mark.parametrize(
    "trouble",
    [
        Refusal(429, "Slow down"),
        Refusal(503, "Loading"),
        [chunk(content="Hal")],
        [chunk(content="Hal"), SILENCE],
        [chunk(content="Hal"), {"error": {"message": "Overloaded"}}],
        [{"choices": 1}],
        [chunk(reasoning_content="Hm"), chunk("length")],
    ],
)
def test_a_passing_trouble_leaves_no_trace_in_the_reply(trouble):
    events, _ = ask(trouble, says("Hello there"), silence_seconds=0.3)
    assert (text_of(events), events[-1].finish_reason) == ("Hello there", "stop")


@pytest.mark.parametrize(
    ("answer", "code", "words", "requests"),
    [
        (Refusal(401, "Wrong key: s3cret"), "unavailable", "key: …. Check HOTLOOP_MODEL_KEY", 1),
        (Refusal(429, "Quota"), "rate_limited", "429: Quota.", 3),
        (Refusal(429, "Tomorrow", {"Retry-After": "9999"}), "rate_limited", "Tomorrow", 1),
        (Refusal(400, "No tools here"), "unavailable", "400: No tools here.", 1),
        (Refusal(200, "A page"), "unavailable", "didn't answer with a stream", 1),
        ([chunk(content="Hal")], "unavailable", "broke off its reply 3 times", 3),
        (Refusal(400, "maximum context length is 9; lower max_tokens"), "prompt_too_long", "9", 1),
        ([{"error": {"message": "exceeds the available context size"}}], "prompt_too_long", "", 1),
    ],
)
def test_a_lasting_trouble_is_named(answer, code, words, requests):
    events, server = ask(answer, key="s3cret")
    assert (events[-1].code, len(server.bodies), text_of(events)) == (code, requests, "")
    assert words in events[-1].message


def test_a_refused_field_is_left_out_from_then_on():
    unknown = {"max_tokens", "temperature", "parallel_tool_calls", "tool_choice", "stream_options"}

    def answer(body):
        if names := unknown & body.keys():
            return Refusal(400, f"Unsupported parameter: '{min(names)}'")
        if body.get("response_format", {}).get("type") == "json_schema":
            return Refusal(422, "This response_format type is unavailable")
        return says('```json\n{"a": 1}\n```')

    with openai_server(answer) as server, OpenAIClient(server.url, "m") as client:
        list(client.stream(request(WITH_TOOLS)))
        events = list(
            client.stream(request(Chat(HELLO.messages, response_format=ResponseFormat())))
        )
    assert (text_of(events), len(server.bodies)) == ('{"a": 1}', len(unknown) + 3)
    assert server.bodies[-1]["max_completion_tokens"] == 100
    assert server.bodies[-1]["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize(
    "answer", [[chunk(content="Hal"), SILENCE], Refusal(429, "Wait", {"Retry-After": "100"})]
)
def test_a_cancel_ends_a_silence_and_a_wait(answer):
    with openai_server(answer) as server, OpenAIClient(server.url, "m") as client:
        threading.Timer(0.3, client.cancel, ["id"]).start()
        assert list(client.stream(request(HELLO)))[-1].finish_reason == "cancelled"
        assert isinstance(answer, Refusal) or not server.bodies or server.left.wait(30)


@pytest.mark.parametrize(
    ("prompt", "reply", "text"),
    [
        (Edit("    a = 1\n", "2"), "Sure:\n```python\na = 2\n```\nDone.", "    a = 2\n"),
        (Edit("a\n", "b"), "<think>```\nno\n```</think>````\n```\nb\n```\n````", "```\nb\n```\n"),
        (Edit("a = 1\n", "2"), "I can't help with that.", "a = 1\n"),
        (Completion("def f():\n    return a"), "```py\n    return a + b\n```", " + b\n"),
        (Completion("class A:\n  def f():"), "```\ndef f():\n  pass\n```", "\n    pass\n"),
        (Completion("def f():"), "```\n    pass\n```", "\n    pass\n"),
    ],
)
def test_an_edit_or_a_completion_is_taken_from_its_code_block(prompt, reply, text):
    assert text_of(ask(says(reply), prompt=prompt)[0]) == text


class Worker:
    def stream(self, request):
        yield Queued(0)
        if request.prompt.text == "long\n":
            yield Failed("prompt_too_long", "")
        else:
            yield Delta("own\n", (0,))
            yield Done("stop", Stats(0, 1, None, 1, None, 1, 0, 1, "cpu", "cpu", "own"))


@pytest.mark.parametrize(
    ("prompt", "has_worker", "model"),
    [
        (HELLO, True, "m"),
        (Edit("a\n", "b"), True, "own"),
        (Edit("a\n", "b"), False, "m"),
        (Edit("long\n", "b"), True, "m"),
    ],
)
def test_the_own_worker_takes_the_edits_that_it_can(prompt, has_worker, model):
    with openai_server(says("```\nb\n```")) as server, OpenAIClient(server.url, "m") as outside:
        events = list(SplitClient(outside, Worker(), lambda: has_worker).stream(request(prompt)))
    assert (events[-1].stats.model, events.count(Queued(0))) == (model, 1)
