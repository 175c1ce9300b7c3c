"""Helpers for reading a request's body, which the HTTP protocols share."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BeforeValidator

from inference.limits import WHOLE_CONTEXT
from playground.api.options import SEEDS, Options
from playground.parsing.reading import InvalidInputError

# This stands for a picture or a file in a tool's result. A refusal would end the agent's session.
UNSEEN = "[This result has a part that is not text, which you cannot see.]"


def text_as_list(kind: str) -> BeforeValidator:
    """Returns a validator that takes a string as a list of one part, whose type is `kind`."""
    return BeforeValidator(
        lambda parts: [{"type": kind, "text": parts}] if isinstance(parts, str) else parts
    )


class Body(Options):
    stream: bool = False


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def normalise_options(fields: dict[str, Any]) -> dict[str, Any]:
    """Translates the values that other servers take to mean "none" or "any" into ours."""
    fields = without_nulls(fields)
    for name in ("max_tokens", "n_predict"):
        if fields.get(name) == -1:
            fields[name] = WHOLE_CONTEXT
    if "repeat_penalty" in fields:
        fields["repetition_penalty"] = fields.pop("repeat_penalty")
    if fields.get("top_k") == -1:
        fields["top_k"] = 0
    if type(seed := fields.get("seed")) is int:
        fields["seed"] = None if seed == -1 else seed % SEEDS
    if fields.get("stop") == "":
        del fields["stop"]
    elif isinstance(stops := fields.get("stop"), list):
        fields["stop"] = [stop for stop in stops if stop != ""]
    return fields


def supported_fields(
    fields: dict[str, Any], neutral: Mapping[str, list[Any]], without_effect: Collection[str]
) -> dict[str, Any]:
    """Returns the fields that are left to read, or raises if one asks for what is unsupported.

    `neutral` has each unsupported field, with the values that ask for nothing. Null always does.
    """
    fields = without_nulls(fields)
    for name in sorted(fields.keys() & neutral.keys()):
        value = fields.pop(name)
        # logprobs=0 asks for the chosen tokens' own, though Python takes 0 for False.
        if value not in neutral[name] or (name == "logprobs" and value is not False):
            raise InvalidInputError(f"Hotloop doesn't support {name}. Leave it out.", name)
    return {name: value for name, value in fields.items() if name not in without_effect}
