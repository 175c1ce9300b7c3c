"""Typing keeps the cache, with real tokenizers' splits and a seeded model."""

import shutil
from dataclasses import replace

import pytest

from inference.engines.torch_engine import TorchEngine
from inference.request import Chat, Completion, Message, SourceFile
from inference.worker.options import Options
from inference.worker.startup import start
from tests.inference import seeded

SOURCE = seeded.source_code()
CURSOR = SOURCE.index("\n", 20_000)
OTHERS = (SourceFile("b.py", SOURCE[60_000:60_400]), SourceFile("c.py", SOURCE[90_000:99_000]))
BACKSPACE = "\b"
KEYS = "\n    total = sun\b\bum(x)\n\b\b, 'é🚀')\n\n    return total"
MOST_PREFILLED = 8


@pytest.fixture(scope="module", params=["fill-in-the-middle", "prefix only"])
def loaded(request, tmp_path_factory, qwen_folder, smollm_folder):
    folder = tmp_path_factory.mktemp("typing")
    marks = request.param == "fill-in-the-middle"
    shutil.copy((qwen_folder if marks else smollm_folder) / "tokenizer.json", folder)
    (folder / "chat_template.jinja").write_text(seeded.TEMPLATE)
    vocab = seeded.QWEN_VOCAB if marks else 49152
    seeded.write_model(folder, vocab_size=vocab, hidden_size=32, max_position_embeddings=1024)
    runtime = start(Options("", str(folder), "cpu", "float32", 1024), "w", lambda _: None)
    assert runtime.info.fill_in_middle == marks
    return replace(runtime, engine=TorchEngine(runtime.engine.model))


def place(before, after=0, path="a.py", context=()):
    return Completion(SOURCE[CURSOR - before : CURSOR], SOURCE[CURSOR:][:after], path, context)


def press(completion, key):
    prefix = completion.prefix
    return replace(completion, prefix=prefix[:-1] if key == BACKSPACE else prefix + key)


@pytest.mark.parametrize(
    "completion",
    [
        place(1500),
        place(1500, 800),
        place(20_000),
        place(20_000, 20_000),
        place(1000, 500, context=OTHERS),
        place(20_000, 20_000, context=OTHERS),
    ],
    ids=["no suffix", "suffix", "cut", "cut on both sides", "other files", "all"],
)
def test_one_more_key_prefills_a_few_tokens(ask, completion):
    assert ask(completion, max_tokens=3).prefilled > 200
    for key in BACKSPACE * 12 + KEYS:
        completion = press(completion, key)
        assert ask(completion, max_tokens=2).prefilled <= MOST_PREFILLED, completion.prefix[-30:]


def test_a_bracket_that_the_editor_closes_is_one_more_key_too(ask):
    start = place(1500, 800)
    ask(start)
    for typed, closers in (("(", ")"), ('("', '")'), ('(""', ")"), ('("")', "")):
        completion = Completion(start.prefix + typed, closers + start.suffix, start.path)
        assert ask(completion, max_tokens=2).prefilled <= MOST_PREFILLED


@pytest.mark.parametrize("path", ["", "a.py"])
@pytest.mark.parametrize("context", [(), OTHERS])
def test_a_request_about_another_file_costs_nothing(ask, path, context):
    first = place(400, 200, path, context)
    second = Completion(SOURCE[40_000:40_400], SOURCE[40_400:40_600], path and "d.py", context)
    ask(first)
    ask(second)
    for key in "\n ab":
        first, second = press(first, key), press(second, key)
        assert ask(first).prefilled <= MOST_PREFILLED
        assert ask(second).prefilled <= MOST_PREFILLED


def test_the_agents_requests_dont_push_a_typist_out(ask):
    completion = place(1500, 800)
    ask(completion)
    for number in range(4):
        ask(Chat((Message("user", str(number) * 80),)), f"run {number}", max_tokens=1)
    assert ask(press(completion, " ")).prefilled <= MOST_PREFILLED


def test_warming_reads_the_other_files_ahead(ask):
    ask(Completion("", context=OTHERS[:1]), max_tokens=0)
    assert ask(place(1000, 500, "", OTHERS[:1])).ending.stats.cached_tokens > 80


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0, "top_p": 0.9, "seed": 3}])
def test_reuse_leaves_the_text_unchanged(ask, with_caches, options):
    completion, warm = place(20_000, 20_000, context=OTHERS), ask.runtime
    ask(completion)
    for key in " x\b\nif":
        completion = press(completion, key)
        ask.runtime = warm
        reused = ask(completion, max_tokens=8, **options)
        ask.runtime = with_caches(1)
        cold = ask(completion, max_tokens=8, **options)
        assert cold.ending.stats.cached_tokens == 0 < reused.ending.stats.cached_tokens
        assert (reused.text, reused.tokens) == (cold.text, cold.tokens)
