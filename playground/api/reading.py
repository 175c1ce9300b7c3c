"""Reads a client's JSON into a model, or says in a sentence what is wrong with it."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import ErrorDetails

from inference.errors import InferenceError

Model = TypeVar("Model", bound=BaseModel)

PROBLEMS = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "string_type": "must be a string",
    "bool_type": "must be true or false",
    "int_type": "must be a whole number",
    "float_type": "must be a number",
    "finite_number": "must be a finite number",
    "list_type": "must be a list",
    "dict_type": "must be an object",
    "model_type": "must be an object",
    "literal_error": "must be {expected}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "model_attributes_type": "must be an object",
    "union_tag_not_found": "must be an object with a type",
    "union_tag_invalid": "has the type {tag!a:.66}, and Hotloop takes only {expected_tags}",
    "string_unicode": "has half of a surrogate pair in it",
}


class UnreadableError(InferenceError):
    """`field` names the first field at fault, if one is."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__("invalid_request", message)
        self.field = field


def read_object(text: str | bytes, noun: str) -> dict[str, Any]:
    """`noun` is what the client calls the text: a frame, or a body."""
    try:
        fields = json.loads(text, parse_float=_number)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise UnreadableError(f"This {noun} is not JSON. {error}.") from None
    except RecursionError:
        raise UnreadableError(f"This {noun} is nested too deeply.") from None
    except ValueError:
        raise UnreadableError(f"This {noun} has a number with too many digits.") from None
    if not isinstance(fields, dict):
        raise UnreadableError(f"A {noun} must be a JSON object.")
    return fields


def read_model(kind: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        # The first few: a misspelt field is both unknown and missing.
        problems = error.errors(include_url=False, include_input=False)[:3]
    raise UnreadableError(" ".join(map(_sentence, problems)), _field(problems[0]) or None)


def worded(sentence: str) -> WrapValidator:
    """Returns a validator that gives one sentence where a union would give one for each member."""

    def check(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(sentence) from None

    return WrapValidator(check)


def json_text(value: dict[str, Any]) -> str:
    """Returns a schema or a call's arguments as the text that a request holds."""
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise UnreadableError("A schema or a call's arguments are nested too deeply.") from None


def _number(text: str) -> float:
    """JSON has one kind of number, so 4.0 is a whole one. Past 2**53 a float can't tell."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _field(problem: ErrorDetails) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in problem["loc"])
    return "".join(steps).removeprefix(".")


def _sentence(problem: ErrorDetails) -> str:
    field = _field(problem) or "A field's name"
    if problem["type"] == "value_error":  # a model's own check, in its own words
        return str(problem["ctx"]["error"])
    if wording := PROBLEMS.get(problem["type"]):
        return f"{field} {wording.format_map(problem.get('ctx', {}))}."
    return f"{field}: {problem['msg']}."
