"""OpenAI's request bodies. What would change the result is honoured, or refused by name."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from inference.request import Chat, Completion, Message, Prompt, Raw
from playground import limits
from playground.api.bodies import Body, in_our_terms, without_nulls
from playground.api.reading import UnreadableError
from playground.api.strict import Items, Strict

# What we can't do, with the values that ask for none of it. Null always does.
NEUTRAL: dict[str, list[Any]] = {
    "audio": [],
    "best_of": [1],
    "echo": [False],
    "frequency_penalty": [0],
    "function_call": ["none", "auto"],
    "functions": [[]],
    "logit_bias": [{}],
    "logprobs": [False],
    "min_p": [0],
    "modalities": [["text"]],
    "moderation": [],
    "presence_penalty": [0],
    "reasoning_effort": ["none"],
    "repeat_penalty": [1],
    "repetition_penalty": [1],
    "response_format": [{"type": "text"}],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
    "top_logprobs": [0],
    "verbosity": ["medium"],
    "web_search_options": [],
}
# Labels and hints for other servers' storage, caches and billing. The last three are llama.cpp's.
WITHOUT_EFFECT = {
    "metadata",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
    "cache_prompt",
    "id_slot",
    "response_fields",
}
NEGLIGIBLE = 1e-9  # a token's chance, relative to the likeliest one's


def supported(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that are left to read, once none asks for what we can't do."""
    fields = _without_llama_samplers(in_our_terms(fields))
    for name in sorted(fields.keys() & NEUTRAL.keys()):
        value = fields.pop(name)
        # logprobs=0 asks for the chosen tokens' own, though Python takes 0 for False.
        if value not in NEUTRAL[name] or (name == "logprobs" and value is not False):
            raise UnreadableError(f"Hotloop doesn't support {name}. Leave it out.", name)
    return {name: value for name, value in fields.items() if name not in WITHOUT_EFFECT}


def _without_llama_samplers(fields: dict[str, Any]) -> dict[str, Any]:
    """llama.vim asks for min_p and then a temperature so low that min_p has nothing left to do."""
    if fields.get("samplers") not in ([], ["min_p", "temperature"]):
        return fields
    match fields.get("min_p"), fields.get("temperature"):
        case float(min_p), float(heat) | int(heat) if 0 <= heat <= 1 and min_p <= NEGLIGIBLE**heat:
            del fields["min_p"]
    del fields["samplers"]
    return fields | {"top_k": 0, "top_p": 1}


def _text(content: Any, field: str) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(map(_is_text_part, content)):
        return "".join(part["text"] for part in content)
    raise ValueError(f"{field} must be a string, or a list of parts whose type is text.")


def _is_text_part(part: object) -> bool:
    match part:
        case {"type": "text", "text": str()}:
            return True
    return False


def _prediction(prediction: object) -> str:
    match prediction:
        case {"type": "content", "content": content}:
            return _text(content, "prediction.content")
    raise ValueError('prediction must be like {"type": "content", "content": "…"}.')


def _prompts(prompt: Any) -> list[str | tuple[int, ...]]:
    def are_ids(items: object) -> bool:
        return isinstance(items, list) and set(map(type, items)) == {int}

    prompts: list[Any] = prompt if isinstance(prompt, list) and not are_ids(prompt) else [prompt]
    if not prompts or not all(isinstance(one, str) or are_ids(one) for one in prompts):
        raise ValueError("prompt must be a string, a list of token ids, or a list of either.")
    return [one if isinstance(one, str) else tuple(one) for one in prompts]


class StreamOptions(Strict):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class OpenAiBody(Body):
    n: Annotated[int, Field(ge=1, le=limits.CHOICES)] = 1
    stream_options: StreamOptions = StreamOptions()
    prediction: Annotated[str | None, BeforeValidator(_prediction)] = None

    @model_validator(mode="before")
    @classmethod
    def _take_other_names(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for name in ("n_predict", "max_completion_tokens"):
            if name in fields:
                if type(count := fields.pop(name)) is not int or count < 0:
                    raise UnreadableError(f"{name} must be a whole number of 0 or more.", name)
                fields["max_tokens"] = count
        return fields


class CompletionBody(OpenAiBody):
    prompt: Annotated[list[Any], BeforeValidator(_prompts)]
    suffix: str | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (choices := self.n * len(self.prompt)) > limits.CHOICES:
            message = f"This asks for {choices:,} choices, and the limit is {limits.CHOICES}."
            raise UnreadableError(message, "prompt")
        if self.suffix is not None and not all(isinstance(one, str) for one in self.prompt):
            raise UnreadableError("With a suffix, prompt must be text, not token ids.", "suffix")
        return self

    def prompts(self) -> list[Prompt]:
        """With a suffix, even an empty one, it is a file's text. Without, it may be templated."""
        if self.suffix is None:
            return [Raw(one) for one in self.prompt]
        return [Completion(one, self.suffix, open_ended=True) for one in self.prompt]


class ChatMessage(Strict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(lambda content: _text(content, "A message's content"))]
    name: str = ""
    tool_call_id: str = ""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, fields: object) -> object:
        """Clients send back the whole message that they got, with every field that it may have."""
        if not isinstance(fields, dict):
            return fields
        kept = without_nulls(fields).items()
        return {name: value for name, value in kept if value or name in cls.model_fields}


class ChatBody(OpenAiBody):
    messages: Items[ChatMessage]

    def prompts(self) -> list[Prompt]:
        return [Chat(tuple(Message(message.role, message.content) for message in self.messages))]
