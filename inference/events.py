"""The events of a request: `Queued`, any number of `Delta`, then one `Done` or one `Failed`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from inference.errors import InferenceError, PromptTooLongError
from inference.request import ToolCall

FinishReason = Literal["stop", "length", "cancelled", "tool_calls"]


@dataclass(frozen=True)
class Stats:
    """A request's speed figures. docs/websocket.md defines each."""

    queue_ms: float
    first_token_ms: float | None
    tokens_per_second: float | None
    passes: int
    bandwidth_share: float | None
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    engine: str  # this and the next two are empty if the request was cancelled in the queue
    device: str
    model: str
    dtype: str = ""
    ranks: int = 1
    accepted_draft_tokens: int = 0
    rejected_draft_tokens: int = 0
    prompt_cut: bool = False  # `Done.notice` says what the model didn't see
    decode_ms: float | None = None  # the time of the passes after the first
    paused_ms: float = 0  # while others had the worker. No other figure includes this
    reasoning_tokens: int = 0  # of the output tokens
    kv_dtype: str = ""
    experts: int | None = None  # this and the next two are of one layer of a mixture
    experts_per_token: int | None = None
    experts_per_pass: float | None = None  # the mean, where the engine counts them


@dataclass(frozen=True)
class Queued:
    position: int  # requests that wait ahead of this one


@dataclass(frozen=True)
class CallDelta:
    """A piece of a tool call. Only a call's first piece has its name, which is whole."""

    index: int  # of the call in the reply. A call is complete before the next begins
    arguments: str = ""  # the pieces join to a JSON object, unless the reply is cut short
    name: str = ""


def join_calls(pieces: Iterable[CallDelta]) -> tuple[ToolCall, ...]:
    """Returns the calls that all of a reply's pieces add up to, with their indexes as ids."""
    by_call: dict[int, list[CallDelta]] = {}
    for piece in pieces:
        by_call.setdefault(piece.index, []).append(piece)
    return tuple(
        ToolCall(str(index), call[0].name, "".join(piece.arguments for piece in call))
        for index, call in by_call.items()
    )


@dataclass(frozen=True)
class Delta:
    """A piece of a reply, which is reasoning, then text, then tool calls, always in that order."""

    text: str  # may be empty: a token can be part of a character, or the start of a stop string
    token_ids: tuple[int, ...]
    retyped_ids: tuple[int, ...] = ()  # before those, and only for a worker that takes over
    reasoning: str = ""
    calls: tuple[CallDelta, ...] = ()


@dataclass(frozen=True)
class Done:
    finish_reason: FinishReason
    stats: Stats
    notice: str = ""  # for the user: says what was cut from a prompt that didn't fit
    worker: str = field(default="", compare=False)  # for the records, not for clients
    stop_string: str = ""  # the one that ended a chat's reply, if one did


@dataclass(frozen=True)
class Failed:
    code: str
    message: str
    worker: str = field(default="", compare=False)  # if a worker sent this
    prompt_tokens: int = 0  # with `prompt_too_long`: what the prompt needs,
    context: int = 0  # and what the model holds

    @classmethod
    def of(cls, error: InferenceError) -> "Failed":
        if isinstance(error, PromptTooLongError):
            return cls(error.code, str(error), "", error.prompt_tokens, error.context)
        return cls(error.code, str(error))


Event = Queued | Delta | Done | Failed
