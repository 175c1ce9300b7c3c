"""Builds a response of /v1/responses, and the events that stream it."""

import itertools
import json
import time
from contextlib import suppress
from typing import Any

from inference.errors import InferenceError
from inference.events import Done
from playground.api.exchange import Exchange, Json, Part, PartWriter
from playground.api.openai.errors import response_error_body
from playground.api.openai.responses.bodies import CustomTool, ResponseBody

# By an item's type: the prefix of its id, and the name of the events that carry its text.
ITEMS = {
    "reasoning": ("rs", "reasoning_text"),
    "message": ("msg", "output_text"),
    "function_call": ("fc", "function_call_arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input"),
}


class ResponseWriter(PartWriter):
    def __init__(self, exchange: Exchange, body: ResponseBody) -> None:
        super().__init__(exchange)
        self._body = body
        self._tools = {offered.tool.name: offered for offered in body.offered_tools}
        self._id = f"resp_{exchange.id}"
        self._created = int(time.time())
        self._numbers = itertools.count()
        self._last_status = "completed"  # of the last item

    def response(self, done: Done) -> Json:
        is_cut = done.finish_reason == "length"
        self._last_status = "incomplete" if is_cut else "completed"
        return self._response(self._last_status) | {
            "model": done.stats.model,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [self._item(part, self._status(part)) for part in self.parts],
            "usage": _usage(done),
        }

    def open_reply(self) -> list[Json]:
        return [self._event("created", response=self._response("in_progress")), *self.keep_alive()]

    def keep_alive(self) -> list[Json]:
        return [self._event("in_progress", response=self._response("in_progress"))]

    def open_part(self, part: Part) -> list[Json]:
        item = self._item(part, "in_progress")
        if part.kind != "call":
            item["content"] = []
        events = [self._event("output_item.added", output_index=part.index, item=item)]
        if part.kind != "call":
            events.append(self._about(part, "content_part.added", part=_content(part)))
        return events

    def extend_part(self, part: Part, text: str) -> list[Json]:
        if self._type(part) == "custom_tool_call":  # its input is unwrapped once it is whole
            return []
        return [self._about(part, f"{ITEMS[self._type(part)][1]}.delta", delta=text)]

    def close_part(self, part: Part) -> list[Json]:
        item = self._item(part, self._status(part))
        name = ITEMS[item["type"]][1]
        if item["type"] == "function_call":
            events = [self._about(part, f"{name}.done", name=item["name"], arguments=part.text)]
        elif item["type"] == "custom_tool_call":
            events = [
                self._about(part, f"{name}.delta", delta=item["input"]),
                self._about(part, f"{name}.done", input=item["input"]),
            ]
        else:
            events = [
                self._about(part, f"{name}.done", text=part.text),
                self._about(part, "content_part.done", part=_content(part)),
            ]
        return [*events, self._event("output_item.done", output_index=part.index, item=item)]

    def close_reply(self, response: Json) -> list[Json]:
        events = self.begin() + self.close_last()
        return [*events, self._event(response["status"], response=response)]

    def fail(self, error: InferenceError) -> list[Json]:
        response = self._response("failed") | response_error_body(error)
        return [*self.begin(), self._event("failed", response=response)]

    def _response(self, status: str) -> Json:
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "status": status,
            "model": self._exchange.worker.model,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            **self._body.settings(),
        }

    def _status(self, part: Part) -> str:
        return self._last_status if part is self.parts[-1] else "completed"

    def _type(self, part: Part) -> str:
        if part.kind != "call":
            return "message" if part.kind == "text" else "reasoning"
        is_custom = isinstance(self._tools[part.name].declared, CustomTool)
        return "custom_tool_call" if is_custom else "function_call"

    def _item_id(self, part: Part) -> str:
        return f"{ITEMS[self._type(part)][0]}_{part.id}"

    def _item(self, part: Part, status: str) -> Json:
        item: Json = {"id": self._item_id(part), "type": self._type(part), "status": status}
        if part.kind == "reasoning":
            return item | {"summary": [], "content": [_content(part)]}
        if part.kind == "text":
            return item | {"role": "assistant", "content": [_content(part)]}
        tool = self._tools[part.name]
        item |= {"call_id": f"call_{part.id}", "name": tool.declared.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if item["type"] == "function_call":
            return item | {"arguments": part.text}
        with suppress(ValueError):  # the call has only begun, or was cut short
            return item | {"input": json.loads(part.text)["input"]}
        return item | {"input": ""}

    def _about(self, subject: Part, kind: str, **fields: Any) -> Json:
        """Returns an event about what is inside one item."""
        if subject.kind != "call":
            fields["content_index"] = 0
        if kind.startswith("output_text"):
            fields["logprobs"] = []
        return self._event(
            kind, item_id=self._item_id(subject), output_index=subject.index, **fields
        )

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _content(part: Part) -> Json:
    if part.kind == "reasoning":
        return {"type": "reasoning_text", "text": part.text}
    return {"type": "output_text", "text": part.text, "annotations": [], "logprobs": []}


def _usage(done: Done) -> Json:
    stats = done.stats
    return {
        "input_tokens": stats.prompt_tokens,
        "input_tokens_details": {"cached_tokens": stats.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": stats.output_tokens,
        "output_tokens_details": {"reasoning_tokens": stats.reasoning_tokens},
        "total_tokens": stats.prompt_tokens + stats.output_tokens,
    }
