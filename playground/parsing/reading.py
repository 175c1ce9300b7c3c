"""Reads a client's JSON into a model, or says in a sentence what is wrong with it."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import ErrorDetails

from inference.errors import InferenceError
from inference.validation import too_many
from playground import limits
from playground.parsing.json_size import JsonSize

Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")
Responder = Callable[[], Awaitable[None]]  # answers an HTTP request whose body has been read

LARGEST = JsonSize(nodes=300_000, values=1_000_000)  # of a frame or a body
# A batch of prompts may fill a whole body with token ids.
LARGEST_WITH_IDS = JsonSize(LARGEST.nodes, values=limits.BODY_BYTES // len("0,"))
# What is within both of these is parsed on the event loop, in a few milliseconds.
QUICK, QUICK_LENGTH = JsonSize(nodes=2000, values=10_000), 1 << 20
MOST_FIELDS = 50_000  # of one object, where each that is unknown becomes an error
LISTED_PROBLEMS = 1000  # with more, the first can't be had without listing them all

_parser = ThreadPoolExecutor(1, "parser")  # one text at a time, which bounds the memory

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


class InvalidInputError(InferenceError):
    """A client's JSON can't be used. `field` names the first field at fault, if any is."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__("invalid_request", message)
        self.field = field


class TooManyPartsError(InvalidInputError):
    """The text was not parsed, as that would take too much memory."""


async def without_blocking(read: Callable[[], T], text: str | bytes) -> T:
    """Calls a function that parses `text`: in a thread, if that could hold up others."""
    if len(text) <= QUICK_LENGTH and QUICK.holds(text):
        return read()
    return await asyncio.get_running_loop().run_in_executor(_parser, read)


def read_object(text: str | bytes, noun: str, largest: JsonSize = LARGEST) -> dict[str, Any]:
    """Parses a JSON object within limits. `noun` names the text in errors: frame, or body."""
    try:
        if isinstance(text, bytes):
            text = text.decode(json.detect_encoding(text), "surrogatepass")
        if not largest.holds(text):
            raise TooManyPartsError(f"This {noun} has too many parts. The limits are {largest}.")
        fields = json.loads(text, parse_int=_integer, parse_float=_number, object_hook=_object)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"This {noun} is not JSON. {error}.") from None
    except RecursionError:
        raise InvalidInputError(f"This {noun} is nested too deeply.") from None
    except ValueError:
        raise InvalidInputError(f"This {noun} has a number with too many digits.") from None
    if not isinstance(fields, dict):
        raise InvalidInputError(f"A {noun} must be a JSON object.")
    return fields


def too_large(size: int) -> str:
    """Returns the refusal of a websocket frame of `size` bytes."""
    return f"This frame has {size:,} bytes, and the limit is {limits.FRAME_BYTES:,}."


def read_model(kind: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        if (count := error.error_count()) > LISTED_PROBLEMS:
            raise InvalidInputError(f"{count:,} fields are unknown or wrong.") from None
        # The first few: a misspelt field is both unknown and missing.
        problems = error.errors(include_url=False, include_input=False)[:3]
    raise InvalidInputError(" ".join(map(_sentence, problems)), _field(problems[0]) or None)


def at_most(most: int, things: str) -> BeforeValidator:
    """Returns a validator that counts a list's items before any of them is built."""

    def check(items: object) -> object:
        if isinstance(items, list):
            check_count(len(items), most, things)
        return items

    return BeforeValidator(check)


def check_count(count: int, most: int, things: str) -> None:
    if problem := next(too_many(things, count, most), None):
        raise ValueError(problem)


def with_message(sentence: str) -> WrapValidator:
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
        raise InvalidInputError("A schema or a call's arguments are nested too deeply.") from None


def _object(fields: dict[str, Any]) -> dict[str, Any]:
    """Limits an object's fields. As Python code, it lets other threads run between objects."""
    if len(fields) > MOST_FIELDS:
        message = f"An object has {len(fields):,} fields, and the limit is {MOST_FIELDS:,}."
        raise TooManyPartsError(message)
    return fields


def _integer(text: str) -> int:
    """Parses an integer in Python, so that other threads run within a long list of token ids."""
    return int(text)


def _number(text: str) -> float:
    """Parses a number, taking 4.0 for an integer as JSON does. Past 2**53 a float can't tell."""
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
