"""What a request sends back: `Queued`, any number of `Delta`, then one `Done` or one `Failed`."""

from dataclasses import dataclass, field
from typing import Literal

FinishReason = Literal["stop", "length", "cancelled"]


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
    paused_ms: float = 0  # while completions interrupted it. No other figure includes this


@dataclass(frozen=True)
class Queued:
    position: int  # requests that wait ahead of this one


@dataclass(frozen=True)
class Delta:
    text: str  # may be empty: a token can be part of a character, or the start of a stop string
    token_ids: tuple[int, ...]
    retyped_ids: tuple[int, ...] = ()  # before those, and only for a worker that takes over


@dataclass(frozen=True)
class Done:
    finish_reason: FinishReason
    stats: Stats
    notice: str = ""  # for the user: says what was cut from a prompt that didn't fit
    worker: str = field(default="", compare=False)  # for the records, not for clients


@dataclass(frozen=True)
class Failed:
    code: str
    message: str
    worker: str = field(default="", compare=False)  # if a worker sent this


Event = Queued | Delta | Done | Failed
