"""Seeded JSON schemas, and a set of tools like a coding agent's."""

import json
import random

from inference.request import Chat, Message, ResponseFormat
from tests.inference.text.chatting import TEXT, tool

NAMES = ("id", "name", "path", "größe", "名前", 'say "hi"', "a/b", "<|im_end|>", "", "$ref")
PATTERNS = (r"^[a-z]{2,5}$", r"^\d{3}-[A-F]{2}$", r"^(yes|no|é+?)$", r'^["\\/]{1,3}$', r"^v\d\.\d$")
FORMATS = ("date", "uuid", "ipv4")
CONSTANTS = (0, -1.5, True, None, "", "a\nb", "é漢🚀", "<|im_end|>", [1, "x"], {"k": None})
SAMPLINGS = (
    {"temperature": 1.0, "top_k": 0, "top_p": 1.0},
    {"temperature": 0.8, "top_k": 20, "top_p": 0.9},
    {"temperature": 1.5, "min_p": 0.05, "presence_penalty": 0.5, "repetition_penalty": 1.1},
)


def generated_schema(seed):
    """An object with every kind of part that llguidance enforces. Its parts may refer to it."""
    rng = random.Random(seed)
    return _object(rng, 3) | {"$defs": {"part": _leaf(rng)}}


def _object(rng, depth):
    names = rng.sample(NAMES, rng.randint(1, 4))
    schema = {
        "type": "object",
        "properties": {name: _part(rng, depth - 1) for name in names},
        "required": [name for name in names if rng.random() < 0.7],
    }
    if rng.random() < 0.85:
        return schema | {"additionalProperties": False}
    return schema | {"additionalProperties": _leaf(rng)}


def _part(rng, depth):
    if not depth or rng.random() < 0.5:
        return _leaf(rng)
    least, inner = rng.randint(0, 2), _part(rng, depth - 1)
    kinds = (
        _object(rng, depth),
        {"type": "array", "items": inner, "minItems": least, "maxItems": least + rng.randint(0, 2)},
        {"type": "array", "prefixItems": [inner, _leaf(rng)], "items": False},
        {"anyOf": [inner, _leaf(rng)]},
        {"oneOf": [{"type": "null"}, _object(rng, depth)]},
        {"allOf": [{"type": "integer", "minimum": least}, {"maximum": 40}]},
        {"$ref": "#/$defs/part"},
        {"anyOf": [{"type": "null"}, {"type": "boolean"}, {"$ref": "#"}]},
    )
    return rng.choice(kinds)


def _leaf(rng):
    low, span = rng.randint(-500, 500), rng.randint(8, 300)
    kinds = (
        TEXT,
        {"type": "string", "minLength": span % 3, "maxLength": 2 + span % 9},
        {"type": "string", "pattern": rng.choice(PATTERNS)},
        {"type": "string", "format": rng.choice(FORMATS)},
        {"type": "integer"},
        {"type": "integer", "minimum": low, "exclusiveMaximum": low + span},
        {"type": "integer", "minimum": low, "maximum": low + span, "multipleOf": 2 + span % 6},
        {"type": "number", "minimum": low / 4, "maximum": (low + span) / 4},
        {"type": ["boolean", "null"]},
        {"enum": rng.sample(CONSTANTS, 3)},
        {"const": rng.choice(CONSTANTS)},
    )
    return rng.choice(kinds)


def _described(kind, **more):
    return {"type": kind, "description": "What this is for, and when to leave it out.", **more}


def _list_of(**properties):
    item = {"type": "object", "properties": properties, "required": [*properties]}
    return _described("array", items=item, minItems=1)


_TEXT, _FLAG, _COUNT = _described("string"), _described("boolean"), _described("integer", minimum=0)
_STATUS = _described("string", enum=["pending", "in_progress", "completed", "cancelled"])
_TEXTS = _described("array", items=TEXT)
USUAL_TOOLS = (
    tool("read_file", ["path"], path=_TEXT, offset=_COUNT, limit=_COUNT),
    tool("write_file", ["path", "content"], path=_TEXT, content=_TEXT),
    tool("edit_file", ["path", "old", "new"], path=_TEXT, old=_TEXT, new=_TEXT, everywhere=_FLAG),
    tool("edit_many", ["path", "edits"], path=_TEXT, edits=_list_of(old=_TEXT, new=_TEXT)),
    tool("apply_patch", ["patch"], patch=_TEXT),
    tool("move_file", ["source", "target"], source=_TEXT, target=_TEXT),
    tool("delete_file", ["path"], path=_TEXT),
    tool("list_folder", path=_TEXT, depth=_COUNT, ignore=_TEXTS),
    tool("find_files", ["glob"], glob=_TEXT, path=_TEXT),
    tool("search", ["pattern"], pattern=_TEXT, path=_TEXT, context=_COUNT, ignore_case=_FLAG),
    tool("run", ["command"], command=_TEXT, folder=_TEXT, timeout=_COUNT, background=_FLAG),
    tool("read_output", ["job"], job=_COUNT, filter=_TEXT),
    tool("stop_job", ["job"], job=_COUNT),
    tool("run_tests", tests=_TEXTS, variables=_described("object", additionalProperties=TEXT)),
    tool("diagnostics", paths=_TEXTS, level=_described("string", enum=["error", "warning"])),
    tool("fetch_page", ["url"], url=_described("string", format="uri"), question=_TEXT),
    tool("plan", ["steps"], steps=_list_of(id=_COUNT, text=_TEXT, status=_STATUS)),
    tool("delegate", ["task"], task=_TEXT, title=_described("string", maxLength=80)),
    tool("ask_user", ["questions"], questions=_list_of(question=_TEXT, options=_TEXTS)),
    tool("finish", ["summary"], summary=_TEXT),
)


def replies_to(ask, seed, **options):
    """Returns a generated schema's reply without drafts, and with those that its own text gives."""
    form = ResponseFormat(json.dumps(generated_schema(seed)))
    chat = Chat((Message("user", "Make up an example."),), response_format=form)
    options |= {"seed": seed, **SAMPLINGS[seed % len(SAMPLINGS)]}
    plain = ask(chat, drafts=False, **options)
    return plain, ask(chat, prediction=plain.text, **options)


def validate(text, seed):
    from jsonschema import Draft202012Validator as Validator

    Validator(generated_schema(seed), format_checker=Validator.FORMAT_CHECKER).validate(
        json.loads(text)
    )
