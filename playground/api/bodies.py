"""What the OpenAI and llama.cpp routes read alike."""

from typing import Any

from playground.api.options import SEEDS, Options

NO_LIMIT = 2**31


class Body(Options):
    stream: bool = False


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def in_our_terms(fields: dict[str, Any]) -> dict[str, Any]:
    """Spells out the values that other servers take to mean "none" or "any"."""
    fields = without_nulls(fields)
    for name in ("max_tokens", "n_predict"):
        if fields.get(name) == -1:
            fields[name] = NO_LIMIT
    if fields.get("top_k") == -1:
        fields["top_k"] = 0
    if type(seed := fields.get("seed")) is int:
        fields["seed"] = None if seed == -1 else seed % SEEDS
    if fields.get("stop") == "":
        del fields["stop"]
    elif isinstance(stops := fields.get("stop"), list):
        fields["stop"] = [stop for stop in stops if stop != ""]
    return fields
