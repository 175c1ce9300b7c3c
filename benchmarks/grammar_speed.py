"""A replayed tool call's speed under its grammar, against its speed without one.

    python -m benchmarks grammar_speed --shape qwen2.5-1.5b qwen3-30b-a3b

The weights are seeded random ones, and each sampled token is replaced by the call's. The prompt has
20 tools and a file that was read. Both sides go through the worker's reader of replies, and one
through its steering too. It needs llguidance and a tokenizer, and neither Redis nor Django.
"""

import argparse
import fnmatch
import inspect
import json
import statistics
import textwrap
import time
from dataclasses import replace
from pathlib import Path

from huggingface_hub import snapshot_download

from inference.bench.shapes import SHAPES, seeded_weights
from inference.budget import Budget
from inference.device import device_name, pick_device
from inference.engines.cache import KVCache
from inference.engines.ceiling import measure_read_ceiling
from inference.engines.constrained import ConstrainedEngine
from inference.engines.selection import best_engine, best_model, precisions
from inference.events import join_calls
from inference.flags import Flags, add_precision_flags
from inference.memory import free_bytes
from inference.request import Chat, Message, Request, ToolCall
from inference.text.input_processor import InputProcessor
from inference.text.matcher import GrammarCompiler
from tests.inference.worker.schemas import USUAL_TOOLS

CONTEXT = 8192
TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
# The standard library's code, which does not change with Hotloop's own.
OLD, NEW, LONG = map(inspect.getsource, (textwrap.dedent, textwrap.indent, fnmatch))
CALLS = {
    "a command": ("run", {"command": "python -m pytest tests/test_dedent.py -x", "timeout": 60}),
    "an edit": (
        "edit_file",
        {"path": "dedent.py", "old": OLD, "new": OLD.replace("margin", "common")},
    ),
    "a new file": ("write_file", {"path": "indent.py", "content": NEW}),
    "a rewrite": (
        "write_file",
        {"path": "fnmatch.py", "content": LONG.replace("_compile_pattern", "_compiled")},
    ),
}


def conversation():
    messages = [Message("user", "Tidy these files up.")]
    for path, text in (("dedent.py", OLD), ("fnmatch.py", LONG)):
        call = ToolCall(path, "read_file", json.dumps({"path": path}))
        messages += [Message("assistant", "", (call,)), Message("tool", text, tool_call_id=path)]
    return Request("", "", Chat(tuple(messages), USUAL_TOOLS), 0, max_tokens=CONTEXT, temperature=0)


class Replay:
    def __init__(self, folder, engine):
        weights = engine.model.weights
        self.engine, self.device = engine, weights.device.type
        self.processor = InputProcessor(folder, weights.architecture.vocab, CONTEXT)
        self.tokenizer, ends = self.processor.tokenizer, self.processor.stop_tokens
        self.grammars = GrammarCompiler(self.tokenizer, weights.architecture.vocab, ends)
        self.cache = KVCache(weights, CONTEXT)

    def time(self, name, arguments, *, steered, **changes):
        """Returns the seconds from the launch to the last token, the tokens and the passes."""
        prepared = self.processor.prepare(conversation())
        call = ToolCall("0", name, json.dumps(arguments, ensure_ascii=False))
        written = self.processor._chat.capabilities.dialect.write([call])
        script = (*self.tokenizer.encode_markup(written), min(self.processor.stop_tokens))
        job = replace(prepared.job, script=script, max_tokens=len(script), **changes)
        list(self.engine.generate(replace(job, max_tokens=1), self.cache))
        engine = self.engine
        if steered:
            matcher = self.grammars.compile("", prepared.grammar).result()
            engine = ConstrainedEngine(engine, matcher, self.device)
        tokens, passes, began = [], 0, time.perf_counter()
        for step in engine.generate(job, self.cache):
            prepared.detokenizer.feed(step.tokens)
            tokens += step.tokens
            passes += 1
        seconds = time.perf_counter() - began
        if tuple(tokens) != script or join_calls(prepared.detokenizer.take_parts()[1]) != (call,):
            raise SystemExit(f"The reply is not the call to {name} that was replayed.")
        return seconds, len(tokens), passes


def report(replay, calls, rounds):
    print(f"{'call':12}{'drafts':>12}{'tokens':>8}{'passes':>12}{'tokens/s':>20}{'share':>8}")
    settings = {"on": {}, "no escaped": {"sources": ()}, "off": {"drafts": False}}
    for title in calls:
        for drafts, changes in settings.items():
            runs = [
                [replay.time(*CALLS[title], steered=side, **changes) for side in (False, True)]
                for _ in range(rounds)
            ]
            free, held = (
                statistics.median(tokens / seconds for seconds, tokens, _ in side)
                for side in zip(*runs, strict=True)
            )
            (_, tokens, free_passes), (_, _, held_passes) = runs[0]
            print(
                f"{title:12}{drafts:>12}{tokens:>8,}{free_passes:>6,}{held_passes:>6,}"
                f"{free:>10,.1f}{held:>10,.1f}{held / free:>8.1%}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=["qwen2.5-1.5b"])
    parser.add_argument(
        "--tokenizer",
        help=f"a folder with a tokenizer, a template and config.json (default: {TOKENIZER}'s)",
    )
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device")
    add_precision_flags(parser)
    options = parser.parse_args()
    device = pick_device(options.device)
    folder = options.tokenizer or snapshot_download(TOKENIZER, allow_patterns=["*.json", "*.jinja"])
    ceiling = measure_read_ceiling(device)
    for shape in options.shape:
        sizes = SHAPES[shape]
        budget = Budget(
            sizes,
            device.type,
            free_bytes(device),
            lambda flags, sizes=sizes: precisions(flags, device, sizes, None),
        )
        precision = budget.fit(Flags(options.dtype, options.kv_dtype, CONTEXT)).precision
        model = best_model(seeded_weights(sizes, device, precision, sharp=True), CONTEXT)
        replay = Replay(Path(folder), best_engine(model, ceiling)[0])
        prompt = len(replay.processor.prepare(conversation()).job.prompt)
        print(
            f"\n{shape}, seeded weights in {precision.name}, {replay.engine.name} engine on "
            f"{device_name(device)}, {prompt:,} cached tokens. Pairs: without, with the grammar"
        )
        report(replay, options.calls, options.rounds)
        del model, replay


if __name__ == "__main__":
    main()
