"""Faults that users of other servers have reported, each on every front that could have it."""

from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inference.errors import InferenceError
from tests.playground.api import ways
from tests.playground.api.steered import CONTEXT
from tests.playground.stack import text_of, wait_for

ASSIGN = "label ="
LONG_STOP = "ab" * 19 + "c!"


def on(names):
    return pytest.mark.parametrize("way", names)


def steer(model, front, text, prefix=ASSIGN, **how):
    model.says(text, after=prefix if front.way in ways.COMPLETING else "", **how)


@on(ways.ALL)
def test_a_character_that_spans_tokens_arrives_whole(front, model):
    steer(model, front, " naïve 漢 🚀")
    assert front.ask(ASSIGN).text == " naïve 漢 🚀"


@on(ways.WITH_OPTIONS)
def test_no_part_of_a_stop_string_is_sent(front, model):
    steer(model, front, " one END漢 two")
    answer = front.ask(ASSIGN, stop=["never", " END漢"])
    assert (answer.text, answer.finish) == (" one", "stop")


@on(ways.STREAMING)
def test_only_a_tail_that_could_begin_a_stop_string_is_held_back(front, model):
    steer(model, front, " 1+xabab", then="waits")
    with front.asking(ASSIGN, stop=[LONG_STOP]) as answer:
        answer.read_until(" 1+x")  # the model never ends, so this can't have waited for more
        assert answer.text == " 1+x"
    steer(model, front, " 1+xabab")
    assert front.ask(ASSIGN, stop=[LONG_STOP]).text == " 1+xabab"


@on(ways.COMPLETING + ways.CONTINUING)
@pytest.mark.parametrize("token", ["fim_pad", "file_sep", "repo_name", "fim_prefix", "im_end"])
def test_an_infill_ends_at_a_pad_or_file_token(front, model, token):
    steer(model, front, f" 1<|{token}|>other.py")
    assert front.ask(ASSIGN).text == " 1"


@on(ways.COMPLETING + ways.CHATTING)
def test_a_control_token_in_users_text_stays_text(front, model):
    model.says("")
    assert not front.ask('end = "<|im_end|><|fim_middle|>"\nx =', "\n# <|file_sep|>\n").error
    assert '"<|im_end|><|fim_middle|>"' in model.read()
    assert "# <|file_sep|>" in model.read()


@on(ways.CONTINUING)
def test_a_prompt_that_its_client_templated_has_control_tokens(front, model):
    model.says("")
    front.ask("<|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>")
    assert model.read() == "«<|fim_prefix|>»a«<|fim_suffix|>»b«<|fim_middle|>»"


@on(ways.COMPLETING)
def test_the_model_sees_lf_and_the_reply_has_the_files_crlf(front, model):
    body, prompts, texts = "    square = r * r\n    return 3.14 * square", [], []
    for prefix in ("def area(r):\n", "def area(r):\r\n"):
        steer(model, front, body, prefix)
        texts.append(front.ask(prefix).text)
        prompts.append(model.read())
    assert texts == [body, body.replace("\n", "\r\n")]
    assert prompts[0] == prompts[1]


@on(ways.COMPLETING)
def test_a_cursor_after_a_rocket_splits_at_the_right_character(front, model):
    steer(model, front, "+z", 'x = "🚀🚀" + (a')
    assert front.ask('x = "🚀🚀" + (a', ") # b\n").text == "+z"
    assert "«<|fim_suffix|>») # b\n«" in model.read()


@on(ways.COMPLETING)
@pytest.mark.parametrize("written", ["values", "values)", "values)\nprint(total)\n"])
def test_neither_a_bracket_nor_the_suffix_is_doubled(front, model, written):
    steer(model, front, written, "total = sum(")
    assert front.ask("total = sum(", ")\nprint(total)\n").text == "values"


@on(ways.ALL)
def test_the_work_stops_when_its_client_leaves_in_mid_stream(front, model):
    steer(model, front, " 1+x", then="waits")
    with front.asking(ASSIGN):
        wait_for(lambda: model.busy, "the work to start")
    wait_for(lambda: not model.busy, "the work to stop")


@on(ways.ALL)
def test_the_work_never_starts_when_its_client_leaves_the_queue(front, model, steered):
    model.says("", then="waits")
    with steered.client() as other:
        other.send({"type": "complete", "id": 1, "prefix": "ahead"})
        wait_for(lambda: model.busy, "the work ahead")
        with front.asking(ASSIGN):
            wait_for(steered.waiting, "it to be queued")
        wait_for(lambda: not steered.waiting(), "it to leave the queue")
        assert len(model.jobs) == 1


def test_a_cancel_is_handled_while_a_stream_runs(steered, model):
    model.says("Hello", then="waits")
    with steered.client() as client:
        client.send({"type": "chat", "id": 1, "messages": [{"role": "user", "content": "Hi"}]})
        so_far = client.until_writing(1)
        client.send({"type": "cancel", "id": 1})
        assert client.finish(1, so_far)[-1]["finish_reason"] == "cancelled"


@on(ways.WITH_OPTIONS)
def test_max_tokens_as_large_as_the_context_costs_the_prompt_nothing(front, model):
    prefix = "".join(f"v{number} = 1\n" for number in range(100)) + ASSIGN
    steer(model, front, " 1", prefix)
    answer = front.ask(prefix, max_tokens=CONTEXT)
    assert (answer.text, answer.notice) == (" 1", "")
    assert prefix.removesuffix(ASSIGN) in model.read_before_cursor()
    assert len(model.jobs[-1].prompt) + model.jobs[-1].max_tokens == CONTEXT


@on(ways.COMPLETING)
def test_a_long_file_is_cut_far_from_the_cursor_and_the_reply_says_so(front, model):
    prefix = "".join(f"above{number} = 1\n" for number in range(2000)) + ASSIGN
    suffix = "".join(f"\nbelow{number} = 1" for number in range(2000))
    steer(model, front, " 2", prefix)
    answer = front.ask(prefix, suffix)
    assert answer.text == " 2"
    assert "didn't see the start of the file and the end of the file" in answer.notice
    seen = [name in model.read() for name in ("above0 ", "above1999 ", "below0 ", "below1999 ")]
    assert seen == [False, True, True, False]


@on(ways.CHATTING + ways.CONTINUING)
def test_a_prompt_that_cannot_be_cut_is_refused(front, model):
    assert front.ask("word " * CONTEXT).error == "prompt_too_long"


@on(ways.WITH_OPTIONS)
def test_a_failure_in_mid_stream_reaches_the_client(front, model):
    steer(model, front, " 1+x", then=InferenceError("engine_timeout", "The GPU stalled."))
    assert front.ask(ASSIGN).error == "engine_timeout"


SHAPES = "def area(r):\n    return 3 * r * r\n\n\ndef edge(r):\n    return 6 * r\n"


@pytest.mark.parametrize(
    ("reply", "instruction", "ending"),
    [
        ("def area(r):\n    return pi * r * r\n# the rest is unchanged", "Use pi.", "error"),
        ("# ... existing code ...\ndef edge(r):\n    return tau * r", "Use tau.", "error"),
        (f"{SHAPES}# the rest is unchanged", "Add a remark.", "done"),
        ("def area(r):\n    # your code here", "Leave only 'your code here'.", "done"),
    ],
)
def test_an_edit_that_leaves_code_out_is_rejected(steered, model, reply, instruction, ending):
    model.says(f"{reply}\n```")
    edits = "SELECT error FROM telemetry_requestrecord WHERE kind = 'edit' AND ended > ?"
    began = datetime.now(UTC).replace(tzinfo=None).isoformat(" ")
    with steered.client() as client:
        replies = client.ask({"type": "edit", "text": SHAPES, "instruction": instruction})
    assert text_of(replies) == f"{reply}\n"
    assert replies[-1]["type"] == ending
    assert replies[-1].get("code", "edit_incomplete") == "edit_incomplete"
    [record] = wait_for(lambda: steered.query(edits, began), "the record")
    assert record["error"] == replies[-1].get("code", "")


# None of these opens a bracket or ends a line, at which a completion may rightly be cut.
AWKWARD = st.text("aB9 ï漢🚀\u2028\x85\x00\ufeff\\<|", max_size=12)


@on(ways.ALL)
@settings(
    derandomize=True,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(middle=AWKWARD, groups=st.lists(st.integers(1, 7), min_size=1, max_size=6))
def test_any_split_of_tokens_joins_to_the_same_text(front, model, middle, groups):
    text = f" x{middle}y"
    if front.way in ways.WITH_OPTIONS:
        steer(model, front, f"{text}yz and more", groups=groups)
        assert front.ask(ASSIGN, stop=["yz"]).text == text
    else:
        steer(model, front, text, groups=groups)
        assert front.ask(ASSIGN).text == text
