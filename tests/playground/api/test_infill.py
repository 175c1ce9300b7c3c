"""`/infill`, with the bodies that llama.vim and llama.vscode send."""

import json

from tests.playground.api.steered import CONTEXT
from tests.playground.api.ways import post, said

TIMINGS = [
    f"{phase}_{name}" for phase in ("prompt", "predicted") for name in ("n", "ms", "per_second")
]
BODY = {
    "id_slot": 0,
    "input_prefix": "def area(r):\n",
    "prompt": "    return",
    "input_suffix": "\n\n",
    "input_extra": [{"filename": "other.py", "text": "PI = 3\n", "time": [1, 2]}],
    "n_predict": 128,
    "n_indent": 4,
    "stop": [],
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 60_000,
}
TYPED = BODY["input_prefix"] + BODY["prompt"]


def test_llama_vim_finds_compact_json_with_flat_keys(steered, model):
    model.says(" PI * r * r", after=TYPED)
    names = ["content", "truncated", "tokens_cached", *(f"timings/{name}" for name in TIMINGS)]
    _, text = post(steered, "/infill", BODY | {"response_fields": [*names, "unknown"]})
    assert text.startswith('{"content":" PI * r * r"')
    assert list(json.loads(text)) == names
    assert "other.py\nPI = 3\n" in model.read()
    assert "def area(r):\n" in model.read_before_cursor()


def test_llama_vscode_finds_nested_timings_and_a_list_for_several(steered, model):
    model.says(" 1", after=TYPED)
    one = json.loads(post(steered, "/infill", BODY | {"n_cmpl": 1})[1])
    assert one["generation_settings"]["n_ctx"] == CONTEXT
    assert all(one["timings"][name] > 0 for name in TIMINGS)
    several = json.loads(post(steered, "/infill", BODY | {"n_cmpl": 3})[1])
    assert [(each["index"], each["content"]) for each in several] == list(enumerate([" 1"] * 3))
    assert len(model.jobs) == 2, "a greedy reply was written more than once"


def test_it_ends_before_a_line_with_less_than_n_indent(steered, model):
    model.says(" (\n        1\n    )\nprint(area(2))", after=TYPED)
    text = json.loads(post(steered, "/infill", BODY)[1])["content"]
    assert text.rstrip("\n") == " (\n        1\n    )"


def test_llama_vims_instructions_go_through_the_chat_route(steered, model):
    model.says("done")
    shared = {"id_slot": 1, "messages": said("Rename it."), "cache_prompt": True, "model": ""}
    warming = {"samplers": [], "n_predict": 0, "response_fields": [""]}
    asking = {"samplers": ["min_p", "temperature"], "min_p": 0.1, "temperature": 0.1}
    answers = [post(steered, "/v1/chat/completions", shared | body) for body in (warming, asking)]
    assert [json.loads(a)["choices"][0]["message"]["content"] for _, a in answers] == ["", "done"]
