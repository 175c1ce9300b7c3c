"""Replies under a grammar, through the worker, from a seeded model that knows no JSON."""

import json
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import reduce
from itertools import product

import pytest

from inference.engines.torch_engine import TorchEngine
from inference.errors import InferenceError
from inference.request import Chat, Completion, Message, Request, ResponseFormat, ToolCall
from inference.text.grammar import json_value
from inference.text.input_processor import InputProcessor
from inference.text.matcher import GrammarCompiler, GrammarMatcher
from inference.worker import task
from inference.worker.options import Options
from inference.worker.startup import start
from tests.inference.engines.jobs import draft_lengths
from tests.inference.text.chatting import HELLO, TOOLS
from tests.inference.worker.schemas import USUAL_TOOLS, replies_to, validate
from tests.inference.worker.serving import Answer

SCHEMAS = 20  # benchmarks/schemas.py tries 500, with a real model
DAYS = ("01-31", "02-09", "02-28", "02-29", "02-30", "04-31", "12-01")


def formatted(schema):
    return Chat((HELLO,), response_format=ResponseFormat(json.dumps(schema)))


def linked(count):
    """Objects that each refer to the next."""
    links = {str(n): {"properties": {"a": {"$ref": f"#/$defs/{n + 1}"}}} for n in range(count)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(count): {"type": "null"}}}


def compiled(grammars, schema):
    return grammars.compile("ada", lambda: f"start: {json_value(schema)}").result()


def test_generated_schemas_are_followed_and_drafts_change_nothing(ask, endless_folder):
    runtime = start(Options("", str(endless_folder), "cpu", "float32", 4096), "w", lambda _: None)
    ask.runtime = replace(runtime, engine=TorchEngine(runtime.engine.model, range(1000, 1008)))
    ended = accepted = 0
    for seed in range(SCHEMAS):
        plain, drafted = replies_to(ask, seed, max_tokens=150)
        assert plain.tokens == drafted.tokens
        accepted += drafted.ending.stats.accepted_draft_tokens
        if plain.ending.finish_reason == "stop":
            validate(plain.text, seed)
            ended += 1
    assert ended > SCHEMAS / 3
    assert accepted > SCHEMAS


def test_forced_text_takes_no_pass_and_stops_at_max_tokens(ask):
    chat = formatted({"const": "<|im_end|> is only text"})
    whole = ask(chat, max_tokens=99)
    assert (whole.text, whole.ending.finish_reason) == ('"<|im_end|> is only text"', "stop")
    assert (whole.ending.stats.passes, whole.ending.stats.accepted_draft_tokens) == (1, 0)
    cut = ask(chat, max_tokens=5)
    assert (cut.tokens, cut.ending.finish_reason) == (whole.tokens[:5], "length")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "array", "uniqueItems": True}, 'schema: Unimplemented keys: ["uniqueItems"]. '),
        ({"type": "string", "pattern": "(?!a)b"}, "look-around"),
        ({"type": "string", "format": "path"}, "Unknown format: path"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "(5) is greater than maximum (1)"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "may overlap, but anyOf is"),
        ({"$ref": "#/$defs/lost"}, "/$defs/lost"),
        ({"$ref": "#"}, "no text fits it"),
    ],
)
def test_a_schema_that_cant_be_enforced_is_refused_before_any_pass(ask, schema, reason):
    answer = ask(formatted(schema), alter=lambda _: pytest.fail("The model ran."))
    assert (answer.deltas, answer.ending.code) == ([], "invalid_request")
    assert reason in answer.ending.message
    assert "%json" not in answer.ending.message


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"const": "a" * 500_000}, "500,013 characters, and the limit is 500,000"),
        (linked(2000), r"2,001 \$refs stand add up to 10,001, and the limit is 10,000"),
        (reduce(lambda inner, _: {"items": inner}, range(127), {}), "recursion limit"),
        ({"pattern": "(" * 5000}, "^.{,500}$"),
    ],
)
def test_a_schema_that_is_too_large_or_deep_is_refused(loaded, schema, reason):
    with pytest.raises(InferenceError, match=reason):
        compiled(loaded.grammars, schema)


@pytest.mark.parametrize(
    "schema", [linked(1999), {"properties": {f"p{n}": {} for n in range(1000)}}]
)
def test_a_large_schema_within_the_limits_is_followed(loaded, schema):
    """The first is too deep for a thread's usual stack, and the second for llguidance's rows."""
    matcher = compiled(loaded.grammars, schema)
    assert all(map(matcher.advance, loaded.processor.tokenizer.encode('{"a": {}}')))
    assert [*matcher.forced()] == [min(loaded.processor.stop_tokens)]


def takes(runtime, schema, value):
    inner = compiled(runtime.grammars, schema)._inner
    tokens = runtime.processor.tokenizer.encode(json.dumps(value))
    return inner.try_consume_tokens(tokens) == len(tokens) and inner.is_accepting()


@pytest.mark.parametrize(
    ("form", "ending", "parse"),
    [("date", "", date.fromisoformat), ("date-time", "T23:59:59Z", datetime.fromisoformat)],
)
def test_only_dates_that_exist_are_written(loaded, form, ending, parse):
    schema = {"properties": {"enum": {"format": form}}}
    for year, day in product((0, 1, 4, 400, 1900, 2000, 2023, 2024), DAYS):
        text, exists = f"{year:04}-{day}{ending}", False
        with suppress(ValueError):
            exists = bool(parse(text))
        assert takes(loaded, schema, {"enum": text}) == exists, text


def test_a_minute_has_no_60th_second_and_a_constant_stays_as_it_is(loaded):
    assert takes(loaded, {"format": "time"}, "10:00:59Z")
    assert not takes(loaded, {"format": "time"}, "10:00:60Z")
    assert not takes(loaded, {"format": "date-time"}, "2024-01-01T10:00:60Z")
    assert takes(loaded, {"const": {"format": "date"}}, {"format": "date"})


def test_each_of_the_models_end_tokens_may_end_free_text(loaded):
    grammar = loaded.processor.prepare(Request("", "", Chat((HELLO,), TOOLS), 0)).grammar
    for end in loaded.processor.stop_tokens:
        matcher = loaded.grammars.compile("ada", grammar).result()
        assert all(map(matcher.advance, loaded.processor.tokenizer.encode("Done.")))
        assert end in matcher.allowed()
        assert matcher.advance(end)


def test_a_model_with_no_end_token_refuses_only_grammars(loaded):
    with pytest.raises(InferenceError, match="no token that ends a reply"):
        compiled(GrammarCompiler(loaded.processor.tokenizer, 448, ()), {})


def test_an_engine_that_strays_though_it_was_told_is_not_asked_forever(ask):
    def always_zero(passes):
        return (replace(step, tokens=(0,) * len(step.tokens)) for step in passes)

    failed = ask(formatted({"type": "boolean"}), alter=always_zero).ending
    assert "no usable scores" in failed.message


@pytest.fixture
def compiler_held(monkeypatch):
    """No grammar is ready until this event is set."""
    released, begin = threading.Event(), GrammarMatcher.__init__
    monkeypatch.setattr(
        GrammarMatcher, "__init__", lambda *given: released.wait() and begin(*given)
    )
    yield released
    released.set()


def test_a_keystroke_is_served_while_a_grammar_compiles(ask, compiler_held):
    chat = ask.submit(formatted({"const": 1}))
    worker = threading.Thread(target=ask.serve_next)
    worker.start()
    while not ask.broker.claims:
        worker.join(0.001)
    assert Answer.of(ask.submit(Completion("x = "), "eve", max_tokens=2)).tokens
    assert worker.is_alive()
    compiler_held.set()
    assert Answer.of(chat).text == "1"
    worker.join()


def test_a_grammar_that_takes_too_long_is_refused(ask, compiler_held, monkeypatch):
    monkeypatch.setattr(task, "GRAMMAR_TIMEOUT", 0.05)
    assert "took more than 0.05 seconds" in ask(formatted({"const": 1})).ending.message


@pytest.fixture(scope="module")
def smollm(smollm_folder):
    return InputProcessor(smollm_folder, 49152, 8192)


def test_the_usual_tools_compile_with_a_real_vocabulary(smollm):
    strict = tuple(replace(tool, strict=True) for tool in USUAL_TOOLS)
    prepared = smollm.prepare(Request("", "", Chat((HELLO,), strict), 0))
    matcher = GrammarCompiler(smollm.tokenizer, 49152, smollm.stop_tokens).compile(
        "", prepared.grammar
    )
    call = '<tool_call>\n{"name": "stop_job", "arguments": {"job": -'
    allowed = [*map(matcher.result().advance, smollm.tokenizer.encode(call))]
    assert allowed == [True] * (len(allowed) - 1) + [False]


@pytest.mark.parametrize("number", ["", "{:6}\t", "{:05}| ", "{}: "])
def test_drafts_copy_a_file_that_was_read_into_a_json_string(smollm, number):
    lines = [f'    print("{word}", names["{word}"], end="\\t")\n' for word in dir(str)[-40:]]
    read = "".join(number.format(n) + line for n, line in enumerate(lines, start=1))
    call = Message("assistant", "", (ToolCall("1", "read", '{"path": "a.py"}'),))
    chat = Chat((HELLO, call, Message("tool", read, tool_call_id="1")), TOOLS)
    job = smollm.prepare(Request("", "", chat, 0)).job
    reply = tuple(smollm.tokenizer.encode(json.dumps("".join(lines))))
    escaped, plain = (
        len(draft_lengths(replace(job, max_tokens=len(reply), sources=s), reply, range(1000, 1016)))
        for s in (job.sources, ())
    )
    assert escaped < len(reply) / 12 < plain / 2
