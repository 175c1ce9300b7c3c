"""A completion's prompt as text, and what the user gets for a given reply of the model."""

from inference.request import Completion, Request

CURSOR = "‸"


def prepare(processor, *parts, open_ended=False, n_indent=0, t_max_predict_ms=0, **options):
    limits = {"open_ended": open_ended, "n_indent": n_indent, "t_max_predict_ms": t_max_predict_ms}
    return processor.prepare(Request("id", "owner", Completion(*parts, **limits), 7, **options))


def spell(tokenizer, tokens):
    names = {token: name.encode() for name, token in tokenizer.controls.items()}
    return b"".join(names.get(token) or tokenizer.token_bytes(token) for token in tokens).decode()


def tail(prepared):
    """What healing took back from the prompt."""
    return prepared.constraint.tail


def markup(tokenizer, prepared):
    return spell(tokenizer, prepared.job.prompt + tail(prepared))


def sent(tokenizer, prepared, written):
    """What the user gets, if the model writes `written` at the cursor."""
    text, _ = prepared.detokenizer.feed([*tail(prepared), *tokenizer.encode_markup(written)])
    return text + prepared.detokenizer.flush()
