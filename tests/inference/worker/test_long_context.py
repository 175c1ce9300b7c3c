"""Prompts of up to 131,072 tokens, from the queue to the reply."""

from dataclasses import replace

from inference.engines.cache import KVCache
from inference.engines.torch_engine import PREFILL_CHUNK
from inference.request import Chat, Completion, Message, Raw
from inference.worker.options import Options
from inference.worker.prefix_cache import PrefixCache
from inference.worker.startup import start
from tests.inference import seeded
from tests.inference.worker.serving import Asker

CONTEXT = 131_072


def test_a_prompt_can_fill_the_longest_context(tmp_path, client, own_redis, monkeypatch):
    """A sliding window keeps the work small."""
    monkeypatch.setitem(PREFILL_CHUNK, "cpu", 4096)
    seeded.write_tokenizer(tmp_path)
    sizes = {"num_hidden_layers": 1, "head_dim": 32, "intermediate_size": 64}
    seeded.write_model(
        tmp_path, "mistral", max_position_embeddings=CONTEXT, sliding_window=8, **sizes
    )
    options = Options("", str(tmp_path), "cpu", "int4", CONTEXT, kv_dtype="fp8")
    runtime = start(options, "w", lambda _: None)
    assert (runtime.info.dtype, runtime.info.kv_dtype) == ("int4", "fp8")
    ask = Asker(runtime, client, own_redis)

    ending = ask(Raw("?" * (CONTEXT - 3))).ending
    assert (ending.stats.prompt_tokens, ending.stats.output_tokens) == (CONTEXT - 3, 3)
    assert ask(Raw("?" * (CONTEXT - 3) + "!")).prefilled == 1
    assert "a longer --context" in ask(Raw("?" * CONTEXT)).ending.message


def test_a_keystroke_takes_a_short_cache_and_leaves_a_long_prompt_cached(ask, loaded):
    caches = [KVCache(loaded.weights, capacity) for capacity in (1024, 128)]
    ask.runtime = replace(loaded, caches=PrefixCache(caches))
    chat = Chat((Message("user", "?" * 300),))
    first = ask(chat)
    for owner in ("ada", "bob", "eve"):
        assert len(ask(Completion("total = sum(", open_ended=True), owner).tokens) == 24
    again = ask(chat)
    assert (again.prefilled, again.text) == (1, first.text)
    assert ask(Completion("?" * 300), "bob").ending.stats.prompt_tokens > 128
