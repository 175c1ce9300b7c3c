"""llama.cpp's `/infill`, as llama.vim and llama.vscode call it."""

from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from inference.events import Delta, Done
from inference.limits import MAX_CONTEXT_FILES, SAMPLING_RANGES
from inference.request import Completion, SourceFile
from playground import limits
from playground.api.exchange import Exchange
from playground.api.options import ONCE_IGNORED, Body, normalise_options
from playground.parsing.reading import Responder, at_most, read_model
from playground.parsing.strict import Items, Lenient


class Chunk(Lenient):
    text: str
    filename: str | None = None


class InfillBody(Body):
    model_config = ConfigDict(extra="ignore")  # clients send many settings of llama.cpp's own

    input_prefix: str
    input_suffix: str = ""
    input_extra: Annotated[Items[Chunk], at_most(MAX_CONTEXT_FILES, "context files")] = Field(
        default_factory=list
    )
    prompt: str = ""  # the cursor's line, up to the cursor
    max_tokens: Annotated[int | None, Field(ge=0, validation_alias="n_predict")] = None
    n_indent: int = 0
    t_max_predict_ms: float = 0
    n_cmpl: Annotated[int, Field(ge=1, le=limits.CHOICES)] = 1
    response_fields: Items[str] = Field(default_factory=list)

    def completion(self) -> Completion:
        return Completion(
            self.input_prefix + self.prompt,
            self.input_suffix,
            context=tuple(SourceFile(part.filename or "", part.text) for part in self.input_extra),
            n_indent=self.n_indent,
            t_max_predict_ms=max(self.t_max_predict_ms, 0),  # llama.cpp's "no limit" is -1
        )


def infill(exchange: Exchange, fields: dict[str, Any]) -> Responder:
    fields = normalise_options(fields)
    for name in ONCE_IGNORED:  # this route ignored any value of these, so a bad one still is
        least, most = SAMPLING_RANGES[name]
        value: Any = fields.get(name)
        if type(value) not in (int, float) or not least <= value <= most:
            fields.pop(name, None)
    return partial(_fill, exchange, read_model(InfillBody, fields))


async def _fill(exchange: Exchange, body: InfillBody) -> None:
    completion, results = body.completion(), []

    for index in range(body.n_cmpl):
        if index == 0 or body.temperature:  # greedy replies would all be the same
            request = body.request(completion, exchange.owner, "infill", index)
            translate = partial(_pieces, index) if body.stream else None
            whole, done = await exchange.generate(request, translate)
        elif body.stream:
            await exchange.events(_pieces(index, whole))
        result = _result(index, "" if body.stream else whole.text, done, exchange.worker.context)
        results.append(_pick(result, body.response_fields) if body.response_fields else result)
        if body.stream:
            await exchange.events(results[-1:])
    if body.stream:
        await exchange.end_events()
    else:
        await exchange.reply(results if body.n_cmpl > 1 else results[0])


def _pieces(index: int, delta: Delta) -> list[dict[str, Any]]:
    return [{"index": index, "content": delta.text, "stop": False}]


def _result(index: int, text: str, done: Done, context: int) -> dict[str, Any]:
    stats = done.stats
    read, read_ms = stats.prompt_tokens - stats.cached_tokens, stats.first_token_ms or 0.0
    rate = stats.tokens_per_second or 0.0
    return {
        "index": index,
        "content": text,
        "stop": True,
        "stop_type": "limit" if done.finish_reason == "length" else "eos",
        "model": stats.model,
        "tokens_evaluated": stats.prompt_tokens,
        "tokens_cached": stats.cached_tokens,
        "tokens_predicted": stats.output_tokens,
        "truncated": stats.prompt_cut,
        "notice": done.notice or None,
        "generation_settings": {"n_ctx": context},
        "timings": {
            "cache_n": stats.cached_tokens,
            **_timings("prompt", read, read / read_ms * 1000 if read_ms else 0.0),
            **_timings("predicted", stats.output_tokens, rate),
        },
    }


def _timings(phase: str, tokens: int, per_second: float) -> dict[str, float]:
    """Returns a phase's timings. Clients format them as numbers, so unmeasured is 0, not null."""
    per_token_ms = 1000 / per_second if per_second else 0.0
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": round(tokens * per_token_ms, 3),
        f"{phase}_per_token_ms": round(per_token_ms, 3),
        f"{phase}_per_second": round(per_second, 3),
    }


def _pick(result: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Returns the named fields. A name like `timings/prompt_n` picks an inner one, as that key."""
    flat = dict(result)
    for outer, inner in result.items():
        if isinstance(inner, dict):
            flat |= {f"{outer}/{name}": value for name, value in inner.items()}
    return {name: flat[name] for name in names if name in flat}
