"""What holds for any frame, and for a cancel at any moment."""

import json
import time
from itertools import takewhile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from playground.api.websocket.frames import FRAME_TYPES
from tests.playground.api.anything import any_changes, any_json
from tests.playground.api.ways import said
from tests.playground.projects import PASSING, follow, run_on
from tests.playground.stack import PATIENCE

GENERATIONS = [
    {"type": "complete", "prefix": "x =", "context": [{"path": "a.py", "text": ""}]},
    {"type": "chat", "messages": said("Hello"), "stop": "!"},
    {"type": "edit", "text": "x", "instruction": "Shorten it."},
]
OTHERS = [follow("none"), {"type": "cancel"}, {"type": "feedback", "accepted": True}]
FIELDS = sorted({"type", *(name for kind in FRAME_TYPES.values() for name in kind.model_fields)})


def seeded(examples):
    shared = [HealthCheck.function_scoped_fixture]
    return settings(
        derandomize=True, deadline=None, max_examples=examples, suppress_health_check=shared
    )


@pytest.fixture(scope="module")
def schemas(steered):
    whole = steered.get("/ws/v1/schema.json").json()
    Draft202012Validator.check_schema(whole)
    return [
        Draft202012Validator({"$defs": whole["$defs"], "$ref": f"#/$defs/{side}Frame"})
        for side in ("Client", "Server")
    ]


def incoming(client):
    while True:
        yield json.loads(client.socket.recv(PATIENCE))


def assert_one_ending(replies):
    assert [reply["seq"] for reply in replies] == list(range(len(replies)))
    endings = [reply["type"] in ("done", "error") for reply in replies]
    assert endings == [False] * (len(replies) - 1) + [True]


@pytest.fixture
def client(steered):
    with steered.client() as opened:
        yield opened
        opened.assert_works_and_is_quiet()


changed_frames = st.builds(
    lambda frame, changes: {**frame, "id": 1, **changes},
    st.sampled_from(GENERATIONS + OTHERS),
    any_changes(FIELDS),
)


@seeded(500)
@given(frame=st.one_of(changed_frames, changed_frames, any_json))
def test_any_frame_gets_a_well_formed_answer_or_error(client, model, schemas, frame):
    sendable, receivable = schemas
    model.says(" 1")
    client.socket.send(json.dumps(frame))
    if isinstance(frame, dict) and frame.get("type") in ("cancel", "feedback"):
        client.send({}, id="next")  # a good one has no answer, so this marks where it would be
        if not (replies := list(takewhile(lambda reply: reply["id"] != "next", incoming(client)))):
            sendable.validate(frame)
            return
    else:
        replies = []
        while not replies or replies[-1]["type"] not in ("done", "error"):
            replies.append(next(incoming(client)))

    assert_one_ending(replies)
    for reply in replies:
        receivable.validate(reply)
        assert reply.get("code") != "internal_error"
    if replies[-1]["type"] == "done":
        sendable.validate(frame)


def test_a_runs_frames_fit_the_schema(client, schemas):
    schemas[0].validate({**run_on(PASSING), "id": 1})
    for reply in client.ask(run_on(PASSING)):
        schemas[1].validate(reply)


# Each request is cancelled after so many of the replies on its socket, and then so many seconds.
plans = st.lists(
    st.tuples(st.sampled_from(GENERATIONS), st.integers(0, 12), st.floats(0, 0.004)),
    min_size=1,
    max_size=4,
)


@seeded(80)
@given(plan=plans, cancels=st.integers(1, 2))
def test_every_request_ends_exactly_once_whenever_its_cancel_arrives(client, model, plan, cancels):
    model.says(" 1+2+3")
    replies, endings = [], 0

    def read_until(count):
        nonlocal endings
        while len(replies) < count and endings < len(plan):
            replies.append(next(incoming(client)))
            endings += replies[-1]["type"] in ("done", "error")

    for frame_id, (frame, _, _) in enumerate(plan):
        client.send(frame, id=frame_id)
    for frame_id, (_, count, seconds) in enumerate(plan):
        read_until(count)
        time.sleep(seconds)
        for _ in range(cancels):
            client.send({"type": "cancel", "id": frame_id})
    read_until(float("inf"))

    for frame_id in range(len(plan)):
        *earlier, done = own = [reply for reply in replies if reply["id"] == frame_id]
        assert_one_ending(own)
        assert done["stats"]["output_tokens"] == sum(each.get("tokens", 0) for each in earlier)
    client.send({}, id="last")
    assert next(incoming(client))["id"] == "last"
