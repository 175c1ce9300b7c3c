"""Tool calls in each dialect: what the grammar allows, and what the client gets of it."""

import json
import random

import jsonschema
import pytest

from inference.errors import InferenceError
from inference.request import ResponseFormat, Tool, ToolCall
from inference.text.tools import signature
from tests.inference.text.chatting import TEXT, TOOLS, tool

SOURCE = 'def f():\n\treturn {"a": "\\\\}"}  # 漢 🚀 <tool_call> </parameter>\n'
CALLS = [
    ("read", {"path": "a.py", "limit": 5}),
    ("read_write", {"path": "", "text": SOURCE, "tags": [1, {"b": None}]}),
    ("stop", {}),
]


def written(model, calls):
    texts = [(name, json.dumps(value, ensure_ascii=False)) for name, value in calls]
    shield = model.tokenizer.shield
    return model.dialect.write([ToolCall("a1b2c3d4e", name, shield(text)) for name, text in texts])


def test_each_template_is_known_by_what_it_writes(family):
    found = {
        name: family(name).dialect for name in ("qwen", "smollm3", "plain", "coder", "granite")
    }
    assert [type(dialect).__name__ for dialect in found.values()] == [
        *["TaggedJson"] * 3,
        *("QwenCoderXml", "GraniteList"),
    ]
    assert type(family("mistral_list").dialect).__name__ == "MistralList"
    assert (family("mistral").dialect.ids, family("mistral_ids").dialect.ids) == (False, True)


def test_text_and_calls_come_in_their_own_fields(model):
    said = model.says(f"Is a < b?\n\n{written(model, CALLS)}", tools=TOOLS)
    assert (said.text, said.calls, said.reply.finish_reason) == ("Is a < b?", CALLS, "tool_calls")
    assert [piece.name for piece in said.pieces if piece.name] == [name for name, _ in CALLS]


def test_a_reply_without_calls_is_its_text(model):
    said = model.says(" [a] <tool \n", tools=TOOLS)
    assert (said.text, said.calls, said.reply.finish_reason) == (" [a] <tool \n", [], "stop")


def test_arguments_stream_as_they_are_written_and_a_cut_call_stays_open(model):
    whole = written(model, [("read", {"path": "the start, and the rest"})])
    said = model.says(whole[: whole.index(", and")], tools=TOOLS, ends=False)
    assert said.message.tool_calls == (ToolCall("0", "read", '{"path": "the start'),)
    assert len(said.pieces) > 3


@pytest.mark.parametrize(
    "call",
    [
        ("delete", {}),
        ("read", {}),
        ("read", {"path": "a", "limit": "all"}),
        ("read", {"path": "a", "invented": 1}),
    ],
)
def test_a_call_is_held_to_the_names_and_schemas(model, call):
    assert not model.allows(written(model, [call]), tools=TOOLS)


def test_every_form_of_tool_choice(model):
    read, stop, both = (written(model, calls) for calls in (CALLS[:1], CALLS[2:], CALLS[::2]))

    def allowed(**choice):
        replies = {"text": "No.", "read": read, "stop": stop, "both": both, "mixed": f"So {read}"}
        return {
            name for name, reply in replies.items() if model.allows(reply, tools=TOOLS, **choice)
        }

    assert allowed() == {"text", "read", "stop", "both", "mixed"}
    assert allowed(tool_choice="none") == {"text"}
    assert not any(model.allows(blank, tools=TOOLS, tool_choice="none") for blank in ("", " \n"))
    assert allowed(tool_choice="required") == {"read", "stop", "both"}
    assert allowed(tool_choice="required", parallel_tool_calls=False) == {"read", "stop"}
    assert allowed(tool_choice="required", allowed_tools=("stop",)) == {"stop"}
    assert allowed(allowed_tools=("read",)) == {"text", "read", "mixed"}
    assert model.markup(tools=TOOLS, tool_choice="none") == model.markup(tools=TOOLS)


def test_narrowed_tools_change_the_grammar_and_not_the_prompt(model):
    narrowed = {"tools": TOOLS, "narrowed_tools": (tool("read", ["path"], path={"const": "a.py"}),)}
    assert model.allows(written(model, [("read", {"path": "a.py"})]), **narrowed)
    assert not model.allows(written(model, [("read", {"path": "b.py"})]), **narrowed)
    assert not model.allows(written(model, [("stop", {})]), **narrowed)
    assert model.markup(**narrowed) == model.markup(tools=TOOLS)


def test_with_a_response_format_a_reply_is_json_or_calls(model):
    fields = {"tools": TOOLS, "response_format": ResponseFormat()}
    answer = '{"a": "<tool_call> <function="}'
    assert model.says(model.tokenizer.shield(answer), **fields).text == answer
    assert model.says(written(model, CALLS), **fields).calls == CALLS
    assert not model.allows("No.", **fields)
    assert not model.allows("{}", **fields, tool_choice="required")


def test_the_markers_that_models_write_by_mistake_open_a_call_too(family):
    for name, right, wrong in [
        ("granite", "<|tool_call|>", "<tool_call>"),
        ("coder", "<tool_call>\n", ""),
    ]:
        model = family(name)
        assert (
            model.says(written(model, CALLS).replace(right, wrong, 1), tools=TOOLS).calls == CALLS
        )


@pytest.mark.parametrize("name", ["qwen", "plain"])
@pytest.mark.parametrize(
    "head",
    [
        '{"name": "read", "arguments": ',
        '```json\n{\n  "name": "read",\n  "arguments": ',
        '\n<tools>\n{\n    "name": "read",\n    "arguments": ',
    ],
)
def test_a_reply_that_begins_with_a_call_needs_no_tags(family, name, head):
    model, call = family(name), head + '{"path": "a.py"}}'
    said = model.says(call, tools=TOOLS)
    assert (said.text, said.calls) == ("", [("read", {"path": "a.py"})])
    assert not model.allows(head, tools=TOOLS)
    assert not model.allows(head + '{"limit": 1}}', tools=TOOLS)
    for text, fields in [
        (f"For example: {call}", {}),
        (call.replace("read", "reader"), {}),
        (call[: call.index("arguments")], {}),
        (call, {"tool_choice": "none"}),
        (call, {"allowed_tools": ("stop",)}),
        (call, {"prefill": "For example: "}),
    ]:
        said = model.says(text, tools=TOOLS, **fields)
        assert (said.text, said.calls) == (text, [])


def test_without_tools_a_calls_markers_are_not_dropped(family):
    reply = "<tool_call>\n{}\n</tool_call>"
    assert family("qwen").says(reply).text == reply


def test_stop_strings_end_only_the_text(model):
    call = written(model, CALLS[:1])
    said = model.says(f"Go to{call}", tools=TOOLS, stop=("path", "to the"))
    assert (said.text, said.calls, said.reply.stop_string) == ("Go to", CALLS[:1], "")
    said = model.says(f"One path{call}", tools=TOOLS, stop=("path",))
    assert (said.text, said.calls, said.reply.stop_string) == ("One ", [], "path")


@pytest.mark.parametrize(
    "odd",
    [
        {"type": "string", "pattern": "^(?!x).*$"},
        {"type": "string", "format": "a-format", "not": {"const": ""}},
        {"$ref": "#/definitions/gone"},
        {"$ref": "#/properties/count/title"},
        {"oneOf": [TEXT, {"type": "string", "minLength": 1}]},
        {"type": "any", "required": True},
        "string",
    ],
)
@pytest.mark.parametrize("name", ["qwen", "coder"])
def test_a_fault_in_one_parameter_loosens_only_that_one(family, name, odd):
    model, tools = family(name), (tool("f", ["odd"], odd=odd, count={"type": "integer"}),)
    call = ("f", {"odd": "word", "count": 1})
    assert model.says(written(model, [call]), tools=tools).calls == [call]
    assert not model.allows(written(model, [("f", {"odd": "a", "count": "b"})]), tools=tools)


@pytest.mark.parametrize("schema", ["{}", '{"properties": 1, "required": 2}', '{"anyOf": [{}]}'])
def test_a_tool_without_usable_properties_takes_any_arguments(model, schema):
    call = ("f", {"a": "word", "b": [1], "c": 2})
    assert model.says(written(model, [call]), tools=(Tool("f", "", schema),)).calls == [call]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (TEXT, "12", "12"),
        (TEXT, "\n a\n", "\n a\n"),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [TEXT, {"type": "number"}]}, "12", 12),
        ({"enum": ["a", "ab", None]}, "ab", "ab"),
        ({"$ref": "#/properties/other"}, '"quoted"', '"quoted"'),
    ],
)
def test_the_schema_gives_a_value_in_a_tag_its_type(family, schema, text, value):
    model, tools = family("coder"), (tool("f", a=schema, other=TEXT),)
    assert model.says(written(model, [("f", {"a": text})]), tools=tools).calls == [
        ("f", {"a": value})
    ]


@pytest.mark.parametrize("odd", [{"enum": 5}, {"not": TEXT}, {"$ref": "#/gone"}])
def test_a_strict_tool_with_a_fault_is_refused_by_name(model, odd):
    with pytest.raises(InferenceError, match=r"schema of f, which is strict: .*(enum|not|gone)"):
        model.matcher(model.prepare(tools=(*TOOLS, tool("f", strict=True, a=odd))))


def test_a_strict_schema_that_tags_cant_follow_is_refused(family):
    model, tools = family("coder"), (Tool("f", "", '{"anyOf": [{"required": ["a"]}]}', True),)
    with pytest.raises(InferenceError, match="can't be held to the schema of f"):
        model.matcher(model.prepare(tools=tools))


def test_whatever_the_grammar_allows_is_read_as_valid_calls(model):
    point = {"type": "object", "properties": {"x": {"const": 1}}, "additionalProperties": False}
    properties = {
        "word": {"type": "string", "pattern": "^[a-c]{2}$"},
        "mode": {"enum": ["on", "None", None]},
        "point": point,
        "points": {"type": "array", "items": {"$ref": "#/properties/point"}, "maxItems": 2},
        "size": {"type": ["integer", "boolean"], "minimum": 1, "maximum": 20},
    }
    tools = (tool("f", ["word", "mode"], strict=True, **properties), tool("f.g", strict=True))
    schemas, chance = {t.name: json.loads(t.parameters) for t in tools}, random.Random(0)
    for _ in range(15):
        prepared = model.prepare(tools=tools, tool_choice="required")
        matcher, tokens = model.matcher(prepared), []
        while not model.processor.stop_tokens.intersection(tokens[-1:]):
            allowed = matcher.allowed()
            tokens.append(chance.choice([token for token in range(448) if token in allowed]))
            assert matcher.advance(tokens[-1])
        said = model.read(prepared, tokens)
        assert (said.text, bool(said.calls)) == ("", True)
        for name, arguments in said.calls:
            jsonschema.validate(arguments, schemas[name])


def test_an_owners_tools_are_tried_out_once(family, monkeypatch):
    model, tried = family("qwen"), []
    monkeypatch.setattr(signature, "_problem", lambda schema, strict: tried.append(schema))
    for owner in ("first", "first", "second"):
        model.prepare(tools=TOOLS, owner=owner).grammar()
    assert len(tried) == 2 * len(TOOLS)
