"""A request that no model could serve is refused with its cause."""

from dataclasses import replace

import pytest

from inference import limits
from inference.errors import InferenceError
from inference.request import Chat, Completion, Edit, Message, Request, SourceFile
from inference.validation import validate

REQUEST = Request("id", "owner", Completion("a"), seed=0)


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
    ],
)
def test_refusals(changes, problem):
    validate(REQUEST)
    with pytest.raises(InferenceError, match=problem):
        validate(replace(REQUEST, **changes))


def test_the_edges_of_each_range_are_accepted():
    validate(replace(REQUEST, max_tokens=0, temperature=0, top_k=0, top_p=0, prediction="\0🚀"))
    validate(replace(REQUEST, top_p=1, stop=("a" * limits.MAX_STOP_CHARACTERS,) * 64))
