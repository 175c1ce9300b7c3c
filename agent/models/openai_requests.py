"""Turns a request into a chat completion's body, without the fields that the server refused."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from inference.errors import InferenceError
from inference.request import Chat, Completion, Edit, Message, Request, Tool
from inference.text.edit import EditFormat

Json = dict[str, Any]

SAMPLING = (
    *("top_p", "temperature", "top_k", "min_p"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
# A request still makes sense without any of these. Of two that an error names, the first goes.
OPTIONAL = (
    *("max_tokens", "max_completion_tokens", "stream_options", "parallel_tool_calls"),
    *("tool_choice", "json_schema", "response_format", "reasoning_content", "seed", *SAMPLING),
)
FENCE_TOKENS = 64  # for the code block around an edit or a completion, and a line before it
SEEDS = 1 << 31  # some servers take no more
CURSOR = "<CURSOR>"
COMPLETION = """\
{others}{heading}{fence}
{prefix}{cursor}{suffix}
{fence}

Write the code that is missing at {cursor}. Reply with one code block. Begin it with an exact copy \
of the line that {cursor} is in, up to {cursor} and with its indentation. Go on with the missing \
code, and leave out what follows it."""
SCHEMA = "Reply with nothing but JSON that follows this schema: {schema}"


def chat_completion(request: Request, refused: Collection[str], reasoning_room: int) -> Json:
    """Returns the request's body, but for `model` and `stream`."""
    prompt, room = request.prompt, reasoning_room + FENCE_TOKENS
    if request.count_only:
        raise _unsupported("count_only")
    if isinstance(prompt, Chat):
        body, room = _chat(prompt, refused), reasoning_room
    elif isinstance(prompt, Edit):
        body = {"messages": [{"role": "user", "content": EditFormat(prompt).message}]}
    elif isinstance(prompt, Completion):
        body = {"messages": [{"role": "user", "content": _completion(prompt)}]}
    else:
        raise _unsupported("a raw prompt")
    limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
    body |= {
        limit: None if request.max_tokens is None else request.max_tokens + room,
        "seed": request.seed % SEEDS,
        "stop": list(request.stop) or None,
        "stream_options": {"include_usage": True},
        **{name: getattr(request, name) for name in SAMPLING},
    }
    return {
        name: value for name, value in body.items() if value is not None and name not in refused
    }


def refused_field(body: Json, complaint: str) -> str | None:
    """Returns the optional field of `body` that a server's error names, if it names one."""
    sent = {*body, *(name for message in body["messages"] for name in message)}
    if body.get("response_format", {}).get("type") == "json_schema":
        sent.add("json_schema")
        complaint = complaint.replace("response_format", "json_schema")  # JSON mode may still do
    for name in OPTIONAL:
        if name in sent and re.search(rf"\b{name.replace('_', '[_ ]')}\b", complaint.lower()):
            return name
    return None


def _chat(chat: Chat, refused: Collection[str]) -> Json:
    if chat.prefill:
        raise _unsupported("prefill")
    messages = list(_messages(chat.messages, "reasoning_content" not in refused))
    body: Json = {"messages": messages}
    # Few servers know the tool_choice of the type allowed_tools, so the others are left out.
    if tools := [t for t in chat.tools if t.name in (chat.allowed_tools or [t.name])]:
        body["tools"] = list(map(_tool, tools))
        body["tool_choice"] = chat.tool_choice
        body["parallel_tool_calls"] = chat.parallel_tool_calls
    if chat.response_format:
        # The model is told as well, since a server may refuse the field or pass over it.
        wish = SCHEMA.format(schema=chat.response_format.schema)
        if messages and messages[-1]["role"] == "user":
            messages[-1]["content"] += f"\n\n{wish}"
        else:
            messages.append({"role": "user", "content": wish})
        schema = {"name": "reply", "schema": json.loads(chat.response_format.schema)}
        body["response_format"] = (
            {"type": "json_object"}
            if "json_schema" in refused
            else {"type": "json_schema", "json_schema": schema}
        )
    return body


def _tool(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description}
    return {"type": "function", "function": function | {"parameters": json.loads(tool.parameters)}}


def _messages(messages: Sequence[Message], with_reasoning: bool) -> Iterator[Json]:
    """Yields OpenAI's messages. Call ids get nine letters and digits, as strict servers ask."""
    ids: dict[str, str] = {}
    count = 0
    for message in messages:
        worded: Json = {"role": message.role, "content": message.content}
        for call in message.tool_calls:
            count += 1
            ids[call.id] = f"call{count:05}"
            function = {"name": call.name, "arguments": _json_object(call.arguments)}
            worded.setdefault("tool_calls", []).append(
                {"id": ids[call.id], "type": "function", "function": function}
            )
        if message.tool_calls and not message.content:
            worded["content"] = None
        if message.role == "tool":
            worded["tool_call_id"] = ids.get(message.tool_call_id, message.tool_call_id)
        if message.reasoning and with_reasoning:
            worded["reasoning_content"] = message.reasoning
        yield worded


def _json_object(arguments: str) -> str:
    """Wraps arguments that are no JSON object, for which a server would refuse the whole chat."""
    try:
        if isinstance(json.loads(arguments), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    return json.dumps({"unparsed": arguments})


def _completion(completion: Completion) -> str:
    texts = (completion.prefix, completion.suffix, *(file.text for file in completion.context))
    fence = "`" * max([3, *(len(run) + 1 for text in texts for run in re.findall("`+", text))])
    others = (f"From {f.path}:\n\n{fence}\n{f.text}\n{fence}\n\n" for f in completion.context)
    return COMPLETION.format(
        others="".join(others),
        heading=f"From {completion.path}:\n\n" if completion.path else "",
        fence=fence,
        prefix=completion.prefix,
        cursor=CURSOR,
        suffix=completion.suffix.rstrip(),
    )


def _unsupported(what: str) -> InferenceError:
    return InferenceError("invalid_request", f"An outside model can't be asked with {what}.")
