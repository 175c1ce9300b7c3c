"""Gathers a chat completion's chunks into the reply that one of Hotloop's workers would give."""

import re
import time
from dataclasses import replace

from agent.models.openai_requests import CURSOR, Json
from inference.events import CallDelta, Delta, Done, FinishReason, Stats
from inference.request import Chat, Completion, Edit, Prompt
from inference.text.edit import CodeBlock, EditFormat

ENGINE = "outside"  # as `Stats.engine`
TOKEN = 0  # stands for any token, since a server doesn't give their ids
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
_OPENING = re.compile(r"^(`{3,})[^`\n]*\n", re.MULTILINE)


class StreamedReply:
    """Collects and times one reply of an outside server, from the moment of the request."""

    def __init__(self, model: str, host: str) -> None:
        self._model, self._host = model, host
        self._began = time.monotonic()
        self._first = self._last = self._began
        self._pieces = 0  # chunks with something that the model wrote: each has a token or more
        self._content = self._reasoning = self._finish_reason = ""
        self._calls: dict[object, CallDelta] = {}
        self._latest_call: object = None
        self._usage: Json = {}

    def add(self, chunk: Json) -> bool:
        """Takes the next chunk, and returns whether the model wrote something in it."""
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        text = delta.get("content") or delta.get("refusal") or ""
        reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
        calls = delta.get("tool_calls") or []
        if not (text or reasoning or calls):
            return False
        self._content += text
        self._reasoning += reasoning
        for call in calls:
            self._add_to_call(call)
        self._last = time.monotonic()
        if not self._pieces:
            self._first = self._last
        self._pieces += 1
        return True

    @property
    def is_whole(self) -> bool:
        """Whether the server has ended the reply. The SDK takes a closed stream for an ending."""
        return self._finish_reason not in ("", "error")

    @property
    def ran_out_in_reasoning(self) -> bool:
        reasons = self._reasoning or self._reasoning_tokens or _THOUGHT.match(self._content)
        return self._finish_reason == "length" and bool(reasons)

    def delta(self, prompt: Prompt) -> Delta:
        """Returns the whole reply as one delta, with the tokens that no chunk has counted yet."""
        text, reasoning = self._content.replace("\r\n", "\n"), self._reasoning
        if thought := _THOUGHT.match(text):
            text, reasoning = text[thought.end() :], reasoning + thought[1]
        calls = list(self._calls.values())
        if isinstance(prompt, Edit):
            text = _edited(prompt, text)
        elif isinstance(prompt, Completion):
            text = _completed(prompt, text)
        elif isinstance(prompt, Chat):
            calls = calls if prompt.parallel_tool_calls else calls[:1]
            if prompt.response_format and text.lstrip().startswith("```"):
                text = _code(text.lstrip())
        whole = tuple(replace(call, arguments=call.arguments or "{}") for call in calls)
        uncounted = (TOKEN,) * (self._tokens - self._pieces)
        return Delta(text, uncounted, reasoning=reasoning, calls=whole)

    def done(self) -> Done:
        reason: FinishReason = "tool_calls" if self._calls else "stop"
        is_cut = self._finish_reason in ("length", "content_filter")
        return Done("length" if is_cut else reason, self.stats())

    def stats(self) -> Stats:
        """Returns what was timed here or counted by the server. The other figures stay empty."""
        seconds = self._last - self._first
        streamed = self._tokens - (0 if self._reasoning else self._reasoning_tokens)
        # Large chunks hide when their tokens were written.
        is_timed = self._usage and seconds > 0 and 1 < streamed <= 2 * self._pieces
        return Stats(
            queue_ms=0,
            first_token_ms=_ms(self._first - self._began) if self._pieces else None,
            tokens_per_second=round((streamed - 1) / seconds, 3) if is_timed else None,
            passes=0,
            bandwidth_share=None,
            prompt_tokens=_count(self._usage, "prompt_tokens"),
            cached_tokens=_count(self._usage.get("prompt_tokens_details"), "cached_tokens"),
            output_tokens=self._tokens,
            engine=ENGINE,
            device=self._host,
            model=self._model,
            decode_ms=_ms(seconds) if self._pieces > 1 else None,
            reasoning_tokens=self._reasoning_tokens,
        )

    @property
    def _tokens(self) -> int:
        return max(_count(self._usage, "completion_tokens"), self._pieces)

    @property
    def _reasoning_tokens(self) -> int:
        return _count(self._usage.get("completion_tokens_details"), "reasoning_tokens")

    def _add_to_call(self, piece: Json) -> None:
        """Adds a piece to its call. Some servers omit the index, and some repeat the name."""
        index = piece.get("index")
        key = self._latest_call = (piece.get("id") or self._latest_call) if index is None else index
        function = piece.get("function") or {}
        call = self._calls.get(key, CallDelta(len(self._calls)))
        self._calls[key] = CallDelta(
            call.index,
            call.arguments + (function.get("arguments") or ""),
            call.name or function.get("name") or "",
        )


def _edited(edit: Edit, reply: str) -> str:
    """Returns the new text. A reply without a code block, such as a refusal, changes nothing."""
    if not (opening := _OPENING.search(reply)):
        return edit.text
    form = EditFormat(edit)
    form.fence = max(form.fence, opening[1])
    block = CodeBlock(form)
    text = block.feed(reply[opening.end() :])
    return text if block.ended else text + block.flush()


def _completed(completion: Completion, reply: str) -> str:
    """Returns what follows the cursor's line, with which the model was asked to begin."""
    code = _code(reply).replace(CURSOR, "")
    line = completion.prefix.rpartition("\n")[2]
    if code.startswith(line):
        return f"{code.removeprefix(line)}\n"
    if code.startswith(line.lstrip()):  # the model dropped the block's indentation
        margin = line.removesuffix(line.lstrip())
        return code.removeprefix(line.lstrip()).replace("\n", f"\n{margin}") + "\n"
    return f"\n{code}\n" if code else ""


def _code(reply: str) -> str:
    """Returns the content of the reply's first code block, or an empty string if it has none."""
    if not (opening := _OPENING.search(reply)):
        return ""
    return reply[opening.end() :].partition(f"\n{opening[1]}")[0].rstrip()


def _count(figures: object, name: str) -> int:
    value = figures.get(name) if isinstance(figures, dict) else None
    return value if isinstance(value, int) and 0 <= value < 1 << 24 else 0


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
