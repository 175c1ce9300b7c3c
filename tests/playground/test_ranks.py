"""`hotloop up --ranks`, through the websocket."""

from tests.inference import seeded
from tests.playground.projects import BROKEN
from tests.playground.stack import (
    MODEL,
    hotloop,
    is_alive,
    running_stack,
    text_of,
    wait_for,
)

FLAGS = ("--dtype=float32", "--context=100000", "--only", "web", "inference")
CHAT = {"type": "chat", "messages": [{"role": "user", "content": "Why is the sky blue?"}]}
EDIT = {"type": "edit", "text": BROKEN["test_calc.py"], "instruction": "Add a docstring."}
SIZES = {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 3}
SAMPLED = {"temperature": 1, "top_k": 5, "seed": 1}  # which a wrong logit soon leads astray
FRAMES = [
    {**EDIT, "temperature": 0, "max_tokens": 24},
    {**CHAT, **SAMPLED, "max_tokens": 200},
    {**CHAT, **SAMPLED, "max_tokens": 24},
]


def test_three_ranks_write_what_one_does_also_when_a_rank_dies(tmp_path_factory):
    flags = (*FLAGS, f"--model={seeded.write_endless(tmp_path_factory.mktemp('model'), **SIZES)}")
    with running_stack(tmp_path_factory.mktemp("one"), *flags) as stack, stack.client() as client:
        expected = [text_of(client.ask(frame)) for frame in FRAMES]
    assert min(map(len, expected)) >= 24

    folder = tmp_path_factory.mktemp("three")
    with running_stack(folder, *flags, HOTLOOP_RANKS="3") as stack, stack.client() as client:
        client.send(CHAT, id="cancelled", temperature=0, max_tokens=90_000)
        begun = client.until_writing("cancelled")
        client.send({"type": "cancel", "id": "cancelled"})
        assert client.finish("cancelled", begun)[-1]["finish_reason"] == "cancelled"

        replies = [client.ask(frame) for frame in FRAMES]
        assert list(map(text_of, replies)) == expected
        again = replies[-1][-1]["stats"]
        assert (again["ranks"], again["cached_tokens"]) == (3, again["prompt_tokens"] - 1)

        first = stack.child("inference.worker")
        second, third = first.children()
        client.send(FRAMES[1], id="interrupted")
        begun = client.until_writing("interrupted")
        third.kill()
        assert text_of(client.finish("interrupted", begun)) == expected[1]
        wait_for(lambda: not (is_alive(first) or is_alive(second)), "the old group to end")
        wait_for(lambda: "Restarting it" in stack.output, "the restart")


def test_a_count_that_does_not_fit_is_refused_with_those_that_do(tmp_path):
    flags = (f"--model={MODEL}", "--device=cpu", "--only=inference", "--ranks=2")
    result = hotloop("up", *flags, "--data-dir", tmp_path)
    assert result.returncode == 1
    assert result.stderr.endswith("which 2 ranks can't share equally. It runs on 1, 3.\n")
