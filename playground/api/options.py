"""The sampling options that every protocol takes, and the `Request` that they make.

These models check shapes and types. inference/validation.py checks ranges and sizes, so the bounds
that stand here are only for the JSON Schema.
"""

import secrets
import uuid
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from inference import limits
from inference.request import Prompt, Request
from playground.parsing.strict import Items, Strict

SEEDS = 2**63


def _as_list(stop: object) -> object:
    return [stop] if isinstance(stop, str) else stop


def _documented(**keywords: Any) -> Any:
    return Field(json_schema_extra=keywords)


StopString = Annotated[str, _documented(minLength=1, maxLength=limits.MAX_STOP_CHARACTERS)]
StopList = Annotated[Items[StopString], _documented(maxItems=limits.MAX_STOP_STRINGS)]
Penalty = Annotated[float, _documented(minimum=-limits.MAX_PENALTY, maximum=limits.MAX_PENALTY)]
RepetitionPenalty = Annotated[
    float,
    _documented(minimum=1 / limits.MAX_REPETITION_PENALTY, maximum=limits.MAX_REPETITION_PENALTY),
]


class Options(Strict):
    max_tokens: Annotated[int, _documented(minimum=0)] | None = None
    temperature: Annotated[float, _documented(minimum=0, maximum=limits.MAX_TEMPERATURE)] | None = (
        None
    )
    top_k: Annotated[int, _documented(minimum=0)] | None = None
    top_p: Annotated[float, _documented(minimum=0, maximum=1)] | None = None
    min_p: Annotated[float, _documented(minimum=0, maximum=1)] | None = None
    repetition_penalty: RepetitionPenalty | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    seed: Annotated[int, Field(ge=0, le=SEEDS - 1)] | None = None
    stop: Annotated[
        StopList | None,
        BeforeValidator(_as_list, json_schema_input_type=StopString | StopList | None),
    ] = None
    prediction: str | None = None
    model: str | None = None

    def request(self, prompt: Prompt, owner: str, front: str, choice: int = 0) -> Request:
        """Builds the request. `choice` numbers the replies to a prompt, to vary their seeds."""
        return Request(
            id=uuid.uuid4().hex,
            owner=owner,
            prompt=prompt,
            seed=secrets.randbelow(SEEDS) if self.seed is None else (self.seed + choice) % SEEDS,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            stop=tuple(self.stop or ()),
            prediction=self.prediction or "",
            front=front,
            model=self.model or "",
        )
