"""The frames that the server sends. Its JSON Schema is generated from these.

A new field needs a default, since older servers and stored runs lack it.
"""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

T = TypeVar("T")


class HotloopError(Exception):
    """Raised when a request fails. `code` is the server's, or `disconnected` without a server."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A generation's speed figures."""

    queue_ms: float
    first_token_ms: float | None
    decode_ms: float | None
    paused_ms: float
    tokens_per_second: float | None
    passes: int
    bandwidth_share: float | None
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    accepted_draft_tokens: int
    rejected_draft_tokens: int
    prompt_cut: bool
    engine: str
    device: str
    model: str
    dtype: str
    ranks: int
    reasoning_tokens: int = 0
    kv_dtype: str = ""
    experts: int | None = None
    experts_per_token: int | None = None
    experts_per_pass: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunStats:
    """A whole run's figures."""

    attempts: int
    test_runs: int
    output_tokens: int
    tokens_per_second: float | None
    elapsed_ms: float


@dataclass(frozen=True, kw_only=True)
class Queued:
    """The request was taken, and `position` others wait ahead of it. A run's has its id."""

    seq: int
    position: int
    run: str | None = None


@dataclass(frozen=True, kw_only=True)
class CallDelta:
    """A piece of a tool call's arguments. A call's first piece has its id and its name."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Delta:
    """The next piece of a reply. A run's says which reply it is of, and what that is for."""

    seq: int
    text: str
    tokens: int
    attempt: int | None = None
    place: str | None = None
    reasoning: str = ""
    tool_calls: tuple[CallDelta, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Step:
    """One finished step of a run."""

    seq: int
    phase: str
    summary: str
    details: list[str]
    ok: bool
    attempt: int
    diff: str
    tokens: int
    tokens_per_second: float | None
    elapsed_ms: float
    stats: Stats | None = None


@dataclass(frozen=True, kw_only=True)
class Done:
    """The ending of a completion, a chat or an edit. `notice` says what was cut from its prompt."""

    seq: int
    finish_reason: str
    stats: Stats
    notice: str | None


@dataclass(frozen=True, kw_only=True)
class RunDone:
    """The ending of a run."""

    seq: int
    finish_reason: str
    status: str
    message: str
    diff: str
    files: dict[str, str]
    stats: RunStats
    deleted: tuple[str, ...] = ()
    evidence: str | None = None


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The ending of a request that was refused or failed. The client raises it."""

    seq: int
    code: str
    message: str


Reply = Queued | Delta | Step | Done | RunDone

REPLY_TYPES: dict[type[Reply | Failure], str] = {
    Queued: "queued",
    Delta: "delta",
    Step: "step",
    Done: "done",
    RunDone: "done",
    Failure: "error",
}


def read_reply(frame: dict[str, Any], *, is_run: bool) -> Reply | Failure | None:
    """Returns a frame as its dataclass, or None for a type that a later version added."""
    if frame["type"] == "done":
        if is_run:
            stats, deleted = _build(RunStats, frame["stats"]), tuple(frame.get("deleted", ()))
            return _build(RunDone, frame | {"stats": stats, "deleted": deleted})
        return _build(Done, frame | {"stats": _build(Stats, frame["stats"])})
    if frame["type"] == "step" and frame.get("stats"):
        return _build(Step, frame | {"stats": _build(Stats, frame["stats"])})
    if frame["type"] == "delta":
        calls = tuple(_build(CallDelta, call) for call in frame.get("tool_calls", ()))
        return _build(Delta, frame | {"tool_calls": calls})
    kinds = (kind for kind, name in REPLY_TYPES.items() if name == frame["type"])
    return next((_build(kind, frame) for kind in kinds), None)


def _build(kind: type[T], values: dict[str, Any]) -> T:
    known = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: values[name] for name in known if name in values})
