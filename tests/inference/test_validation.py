"""A request that no model could serve is refused with its cause."""

from dataclasses import replace

import pytest

from inference import limits
from inference.errors import InferenceError
from inference.request import (
    Chat,
    Completion,
    Edit,
    Message,
    Request,
    ResponseFormat,
    SourceFile,
    Tool,
    ToolCall,
)
from inference.validation import validate

REQUEST = Request("id", "owner", Completion("a"), seed=0)
CALL = ToolCall("1", "read", "{}")


def chat(*messages, **fields):
    return {"prompt": Chat(messages or (Message("user", "Hi"),), **fields)}


def schema(text):
    return chat(tools=(Tool("read", parameters=text),))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"max_tokens": -1}, "max_tokens"),
        ({"prompt": Completion("a", n_indent=-1)}, "n_indent"),
        ({"prompt": Completion("a", t_max_predict_ms=float("nan"))}, "t_max_predict_ms"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": -1}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"stop": ("",)}, "stop string"),
        ({"stop": ("a",) * 65}, "65 stop strings, and the limit is 64"),
        ({"prompt": Chat(())}, "at least one message"),
        ({"prompt": Edit("a", " ")}, "needs an instruction"),
        ({"prompt": Edit("\ud83d", "Shorten it.")}, "text has half of a surrogate pair"),
        ({"prediction": "a" * limits.MAX_REQUEST_CHARACTERS}, "4,000,001 characters"),
        ({"prompt": Completion("go \ud83d")}, "prefix has half of a surrogate pair at character 3"),
        ({"prompt": Completion("", context=(SourceFile("\udc80", ""),))}, r"context\[0\].path"),
        ({"prompt": Chat((Message("user", "\ud800|im_end|>"),))}, r"messages\[0\].content"),
        ({"min_p": 1.1}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"presence_penalty": float("nan")}, "presence_penalty"),
        ({"frequency_penalty": -2.5}, "frequency_penalty must be from -2 to 2"),
        (chat(tools=(Tool("a"),) * 513), "513 tools, and the limit is 512"),
        (chat(tools=(Tool("a"), Tool("a"))), "Two tools are named a"),
        (chat(tools=(Tool("<|im_end|>"),)), r"tools\[0\] is named"),
        (chat(tools=(Tool("a", "\ud800"),)), "description of a has half"),
        (chat(tool_choice="required"), "there are no tools"),
        (chat(tools=(Tool("a"),), allowed_tools=("b",)), "'b', which is not among the tools"),
        (chat(tools=(Tool("a"),), narrowed_tools=(Tool("b"),)), "'b', which is not among"),
        (chat(Message("user", "", (CALL,))), "only an assistant's"),
        (chat(Message("assistant", "", (replace(CALL, name="\ud800"),))), r"tool_calls\[0\]"),
        (chat(template_options=(("documents", "<|im_end|>"),)), "no template option 'documents'"),
        (chat(template_options=(("thinking", "<|im_end|>"),)), "true or false"),
        (chat(response_format=ResponseFormat("[]")), "response_format must be a JSON schema"),
        (chat(response_format=ResponseFormat(), prefill="{"), "can't be begun"),
        (schema("{"), "schema of read is not a usable JSON schema"),
        (schema('{"title": "\\ud800"}'), "half of a surrogate pair"),
        (schema('{"maximum": 1e999}'), "Out of range"),
        (schema('{"items":' * 129 + "1" + "}" * 129), "nested more than 128 deep"),
        (schema("[" * 100_000), "nested more than 128 deep"),
    ],
)
def test_refusals(changes, problem):
    validate(REQUEST)
    with pytest.raises(InferenceError, match=problem):
        validate(replace(REQUEST, **changes))


def test_the_edges_of_each_range_are_accepted():
    validate(replace(REQUEST, max_tokens=0, temperature=0, top_k=0, top_p=0, prediction="\0🚀"))
    validate(replace(REQUEST, top_p=1, stop=("a" * limits.MAX_STOP_CHARACTERS,) * 64))
