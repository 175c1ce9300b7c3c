"""The parts that a grammar is written from. A grammar is a text in llguidance's form of Lark.

Users' text enters one only through `literal` and `json_value`, so it is never read as Lark, and
never becomes a control token.
"""

import json
from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Any] | bool

ANY_TEXT = "/(?s:.*)/"  # which holds no control token
# A limit keeps a model from writing blanks for ever where it would rather not go on.
JSON_SPACE = r" |\n{1,2}[ \t]{0,80}"


def literal(text: str) -> str:
    """Returns the expression that matches just this text."""
    return json.dumps(text, ensure_ascii=False)


def control(token: int) -> str:
    """Returns the expression that matches one control token. It can't be part of a terminal."""
    return f"<[{token}]>"


def json_value(schema: Schema, *, strict: bool = True, one_line: bool = False) -> str:
    """Returns the expression that matches the JSON of this schema. Its `$ref`s stay its own.

    Unless it is strict, keywords that llguidance lacks are passed over, and `oneOf` is `anyOf`.
    On one line it is spaced as by `json.dumps`, and otherwise as the model likes.
    """
    if isinstance(schema, bool):
        schema = {"allOf": [schema]}
    options: dict[str, object] = {"lenient": not strict, "json_allow_general_unicode_escapes": True}
    if one_line:
        options |= {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    else:
        options |= {"whitespace_pattern": JSON_SPACE}
    return "%json " + json.dumps({**schema, "x-guidance": options})
