"""The manual's examples run as they stand, and its tables leave nothing out."""

import json
import re
import subprocess
from pathlib import Path

import playwright
import pytest

from playground.api.anthropic import bodies as anthropic_bodies
from playground.api.errors import STATUSES
from playground.api.openai import bodies as chat_bodies
from playground.api.openai.responses import bodies as response_bodies
from playground.api.websocket.schema import websocket_schema
from tests.playground.stack import PATIENCE, ROOT

NODE = Path(playwright.__file__).parent / "driver" / "node"  # new enough to have WebSocket


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def example(stack, name, language, number=0):
    found = re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)[number]
    return found.replace("127.0.0.1:8000", stack.address)


@pytest.mark.parametrize(
    ("name", "number", "printed"),
    [
        ("websocket", 0, r"return.* tokens/s\n"),
        ("client", 0, r"\+ b.*Paris.* tokens/s\n"),
        ("client", 1, r"\[' n.*', ' 4.*'\]"),
        ("http", 0, "Paris"),
        ("http", 1, r". \d+\n"),
        ("tools", 0, r"read_file \{\"path"),
        ("grammars", 0, r'"city": ?"Paris"'),
    ],
)
def test_a_python_example(stack, capsys, name, number, printed):
    exec(example(stack, name, "python", number), {})
    assert re.search(printed, capsys.readouterr().out, re.DOTALL)


def test_the_javascript_example(stack):
    command = [NODE, "-e", example(stack, "websocket", "javascript")]
    assert "return" in subprocess.check_output(command, text=True, timeout=PATIENCE)


def test_the_curl_example(stack):
    printed = subprocess.check_output(example(stack, "http", "sh"), shell=True, timeout=PATIENCE)
    assert json.loads(printed)["content"].startswith(" +")


def test_the_example_frames(stack, api):
    for line in example(stack, "websocket", "json").splitlines():
        api.socket.send(line)
    assert [api.finish(frame_id)[-1]["type"] for frame_id in (1, "c", 3)] == ["done"] * 3
    api.assert_works_and_is_quiet()


def test_the_websockets_page_names_every_field():
    shapes = websocket_schema()["$defs"].values()
    fields = {name for shape in shapes for name in shape.get("properties", ())}
    assert {name for name in fields if not re.search(f'[`"]{name}[`"]', page("websocket"))} == set()


def test_the_routes_page_names_every_field_and_code():
    names = {*STATUSES}
    for bodies in (anthropic_bodies, chat_bodies, response_bodies):
        names |= {*bodies.NEUTRAL, *bodies.WITHOUT_EFFECT}
    assert {name for name in names if f"`{name}`" not in page("http")} == set()
