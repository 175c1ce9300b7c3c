"""OpenAI's own SDK, against `hotloop up` and a real model."""

import json

import openai
import pytest

from tests.playground.api.ways import post, said
from tests.playground.stack import MODEL, PATIENCE

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the SDK calls /v1/completions

COUNTING = {"model": "any", "prompt": "1, 2, 3, 4, 5, 6, 7,", "max_tokens": 6, "temperature": 0}
QUESTION = {"model": "any", "messages": said("What is the capital of France?"), "temperature": 0}


@pytest.fixture(scope="module")
def sdk(stack):
    options = {"max_retries": 0, "timeout": PATIENCE}
    with openai.OpenAI(base_url=f"{stack.url}/v1", api_key="ignored here", **options) as client:
        yield client


def test_the_model_is_listed_under_its_real_name(sdk):
    assert [model.id for model in sdk.models.list()] == [MODEL]
    assert sdk.models.retrieve(MODEL).id == MODEL
    with pytest.raises(openai.NotFoundError):
        sdk.models.retrieve("another")


def test_a_completion_is_the_same_whole_and_streamed(sdk):
    whole = sdk.completions.create(**COUNTING)
    openai.types.Completion.model_validate(whole.to_dict())
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (" 8, 9,", "length")
    assert (whole.model, whole.usage.completion_tokens) == (MODEL, 6)

    *chunks, last = sdk.completions.create(
        **COUNTING, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == " 8, 9,"
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "length"]
    assert {(chunk.id, chunk.model) for chunk in chunks} == {(last.id, MODEL)}
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens > 0


def test_a_chat_is_the_same_whole_and_streamed_and_its_answer_can_be_sent_back(sdk):
    whole = sdk.chat.completions.create(**QUESTION, max_completion_tokens=12)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    message = whole.choices[0].message
    assert (message.role, "Paris" in message.content) == ("assistant", True)

    with sdk.chat.completions.stream(**QUESTION, max_tokens=12) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert (streamed.role, streamed.content) == (message.role, message.content)

    turns = [*QUESTION["messages"], streamed.model_dump(), *said("Thanks.")]
    assert sdk.chat.completions.create(model="any", messages=turns, max_tokens=1).choices


def test_a_prediction_changes_only_the_speed_and_is_counted(sdk):
    asked = {**COUNTING, "prompt": "The days of the week are Monday,", "max_tokens": 10}
    text = sdk.completions.create(**asked).choices[0].text
    prediction = {"prediction": {"type": "content", "content": text}}
    answer = sdk.completions.create(**asked, extra_body=prediction)
    assert answer.choices[0].text == text
    assert answer.usage.completion_tokens_details.accepted_prediction_tokens > 0


def test_a_suffix_makes_it_a_completion_in_a_file(sdk):
    asked = {**COUNTING, "prompt": "values = [1, 2, 3]\ntotal = sum(", "suffix": ")\n"}
    assert sdk.completions.create(**asked).choices[0].text.isidentifier()


def test_each_prompt_gets_n_choices_that_a_seed_repeats(sdk):
    asked = {"model": "any", "prompt": ["Once upon", "The"], "max_tokens": 4, "temperature": 1.5}
    whole = sdk.completions.create(**asked, n=2, seed=-7)
    texts = [""] * 4
    for chunk in sdk.completions.create(**asked, n=2, seed=-7, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert [(choice.index, choice.text) for choice in whole.choices] == list(enumerate(texts))
    assert len(set(texts)) == 4


def test_errors_become_the_sdks_own(sdk):
    with pytest.raises(openai.BadRequestError) as refused:
        sdk.chat.completions.create(**QUESTION, frequency_penalty=5, stream=True)
    assert (refused.value.param, refused.value.code) == ("frequency_penalty", "invalid_request")
    with pytest.raises(openai.AuthenticationError, match="unknown, or was revoked"):
        sdk.models.list(extra_headers={"X-Forwarded-For": "127.0.0.1"})


def test_infill_reads_other_files_into_the_cache_ahead_of_time(stack):
    other = {"filename": "shapes.py", "text": "def area(radius):\n    return 3.14 * radius**2\n"}
    body = {"input_prefix": "", "input_suffix": "", "input_extra": [other]}
    warmed = json.loads(post(stack, "/infill", {**body, "n_predict": 0})[1])
    assert (warmed["content"], warmed["tokens_predicted"]) == ("", 0)
    answer = json.loads(post(stack, "/infill", {**body, "prompt": "import", "n_predict": 3})[1])
    assert answer["tokens_cached"] >= warmed["tokens_evaluated"] - 2 > 10
    assert answer["content"]
