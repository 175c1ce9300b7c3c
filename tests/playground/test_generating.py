"""What a websocket client gets for good requests."""

import dataclasses

import redis

from inference.events import Stats
from inference.transport import keys
from playground import limits
from playground.data_folder import DataFolder
from tests.playground.stack import ENDLESS, MODEL, text_of, wait_for

COUNTING = {
    **ENDLESS,
    "prefix": "numbers = [1, 2, 3, 4, 5, 6, 7,",
    "max_tokens": 8,
    "temperature": 0,
}
STORY = {"type": "complete", "prefix": "Once upon a time", "max_tokens": 10, "temperature": 1.5}


def test_a_completion_streams_the_models_text_and_its_figures(api):
    queued, *deltas, done = api.ask(COUNTING)

    assert queued == {"type": "queued", "id": "asked", "seq": 0, "position": 0}
    assert text_of(deltas).startswith(" 8, 9,")
    assert done["finish_reason"] == "length"
    stats = done["stats"]
    assert set(stats) == {field.name for field in dataclasses.fields(Stats)}
    assert stats["output_tokens"] == sum(delta["tokens"] for delta in deltas) == 8
    assert stats["model"] == MODEL
    assert stats["tokens_per_second"] > 0


def test_a_chat_remembers_its_earlier_turns(api):
    messages = [
        {"role": "user", "content": "My cat is called Biscuit."},
        {"role": "assistant", "content": "Biscuit is a fine name."},
        {"role": "user", "content": "What is my cat called?"},
    ]
    replies = api.ask({"type": "chat", "messages": messages, "temperature": 0, "max_tokens": 24})
    assert "Biscuit" in text_of(replies)


def test_an_edit_streams_the_new_text_alone_and_drafts_from_the_old(api):
    text = "    def area(r):\r\n        return 3.14 * r * r\r\n"
    frame = {"type": "edit", "text": text, "instruction": "Add a docstring.", "path": "a.py"}
    replies = api.ask(frame)

    assert text_of(replies).startswith('    def area(r):\r\n        """')
    assert text_of(replies).endswith("        return 3.14 * r * r\r\n")
    stats = replies[-1]["stats"]
    assert stats["passes"] < stats["output_tokens"]
    assert api.ask(frame, max_tokens=2)[-1]["finish_reason"] == "length"


def test_stop_may_be_one_string_or_a_list(api):
    for stop in (" 9", ["never", " 9"]):
        replies = api.ask(COUNTING, stop=stop)
        assert (text_of(replies), replies[-1]["finish_reason"]) == (" 8,", "stop")


def test_null_means_the_default(api):
    nulls = dict.fromkeys(["suffix", "path", "context", "top_k", "top_p", "seed", "stop"])
    assert text_of(api.ask(COUNTING, **nulls)) == text_of(api.ask(COUNTING))


def test_context_files_reach_the_model(api):
    context = [{"path": "shapes.py", "text": "def area(radius):\n    return 3.14 * radius**2\n"}]
    alone, beside = api.ask(COUNTING)[-1], api.ask(COUNTING, context=context)[-1]
    assert beside["stats"]["prompt_tokens"] > alone["stats"]["prompt_tokens"]


def test_a_seed_repeats_a_sample_and_no_seed_varies_it(api):
    assert text_of(api.ask(STORY, seed=7)) == text_of(api.ask(STORY, seed=7))
    assert len({text_of(api.ask(STORY)) for _ in range(3)}) > 1


def test_requests_share_a_socket_and_are_numbered_apart(api):
    ids = ["one", "1", 1]
    for frame_id in ids:
        api.send(COUNTING, id=frame_id)
    assert len({text_of(api.finish(frame_id)) for frame_id in ids}) == 1
    api.assert_works_and_is_quiet()


def test_two_sockets_may_use_the_same_id(stack, api):
    api.send(ENDLESS, id="same")
    so_far = api.until_writing("same")
    with stack.client() as other:
        other.send(COUNTING, id="same")
        assert other.next("same")["type"] == "queued"
        api.send({"type": "cancel", "id": "same"})
        assert api.finish("same", so_far)[-1]["finish_reason"] == "cancelled"
        while (reply := other.next("same"))["type"] == "delta":
            pass
        assert reply["finish_reason"] == "length"


def test_cancel_ends_a_stream_with_its_figures_so_far(api):
    api.send(ENDLESS, id="long")
    so_far = api.until_writing("long")
    api.send({"type": "cancel", "id": "long"})
    _, *deltas, done = api.finish("long", so_far)

    assert done["finish_reason"] == "cancelled"
    assert done["stats"]["output_tokens"] == sum(delta["tokens"] for delta in deltas)


def test_a_cancel_right_behind_its_request_is_not_lost(api):
    for frame_id in range(20):
        api.send(ENDLESS, id=frame_id)
        api.send({"type": "cancel", "id": frame_id})
    assert {api.finish(frame_id)[-1]["finish_reason"] for frame_id in range(20)} == {"cancelled"}
    api.assert_works_and_is_quiet()


def test_a_late_cancel_adds_no_second_ending(api):
    api.ask(COUNTING)
    api.send({"type": "cancel", "id": "asked"})
    api.send({"type": "cancel", "id": "never used"})
    api.assert_works_and_is_quiet()


def test_closing_the_socket_ends_running_and_queued_work(stack, api):
    with redis.Redis.from_url(DataFolder(stack.data).redis_url) as server:
        with stack.client() as leaver:
            for frame_id in range(50):  # far more than could be written within our patience
                leaver.send(ENDLESS, id=frame_id)
            leaver.until_writing(0)
            leaver.next(49)
            assert server.keys(keys.request("*"))
        wait_for(lambda: not server.keys(keys.request("*")), "the requests to go")
    assert api.ask(COUNTING)[0]["position"] == 0


def test_an_open_id_cannot_be_taken_or_ended_by_a_bad_frame(api):
    api.send(ENDLESS, id="busy")
    so_far = api.until_writing("busy")

    api.send(COUNTING, id="busy")
    assert api.next(None)["code"] == "duplicate_id"
    api.send(COUNTING, id="busy", colour="red")
    assert api.next(None)["code"] == "invalid_request"

    api.send({"type": "cancel", "id": "busy"})
    assert api.finish("busy", so_far)[-1]["finish_reason"] == "cancelled"


def test_one_request_past_the_limit_is_refused_and_the_rest_go_on(api):
    ids = range(limits.OPEN_REQUESTS)
    for frame_id in ids:
        api.send(ENDLESS, id=frame_id)

    [error] = api.ask(COUNTING)
    assert error["code"] == "too_many_requests"
    assert str(limits.OPEN_REQUESTS) in error["message"]

    for frame_id in reversed(ids):
        api.send({"type": "cancel", "id": frame_id})
    assert {api.finish(frame_id)[-1]["finish_reason"] for frame_id in ids} == {"cancelled"}
