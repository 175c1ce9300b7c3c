"""Whether published checkpoints write the greedy tokens of `transformers`, in float32.

    python -m benchmarks real_families [MODEL ...]

One model is in memory at a time, at four bytes a parameter. It exits with 1 if a token differs.
"""

import argparse
import gc
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from inference.engines.cache import KVCache
from inference.engines.reference.model import Model
from inference.models.loading.hub import locate
from inference.models.loading.load import load_weights

MODELS = (
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "ibm-granite/granite-3.3-2b-instruct",
    "HuggingFaceTB/SmolLM3-3B",
)
PROMPTS = (
    'def merge(left, right):\n    """Merges two sorted lists."""\n',
    "The difference between a process and a thread is",
)


@torch.inference_mode()
def theirs(folder, prompts, count):
    """Returns `transformers`' logits for each token of each reply: [prompts, count, vocab]."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    replies = (
        model.generate(
            torch.tensor([prompt]), **options, output_logits=True, return_dict_in_generate=True
        )
        for prompt in prompts
    )
    return torch.stack([torch.cat(reply.logits) for reply in replies])


def ours(folder, prompts, count):
    context = max(map(len, prompts)) + count
    model = Model(load_weights(folder, torch.device("cpu"), torch.float32), context)

    def reply(tokens):
        cache = KVCache(model.weights, context)
        for _ in range(count):
            logits = model.logits(model.forward(tokens, cache)[-1:])
            tokens = [int(logits.argmax())]
            yield logits

    return torch.stack([torch.cat(list(reply(prompt))) for prompt in prompts])


def matches(name, count):
    folder = locate(name)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
    expected = theirs(folder, prompts, count)
    gc.collect()
    found = ours(folder, prompts, count)
    same = found.argmax(-1) == expected.argmax(-1)
    gap = (found - expected).abs().max()
    print(f"{name}: {same.sum()} of {same.numel()} tokens agree, and logits within {gap:.1e}")
    for reply in found.argmax(-1):
        print(f"    {tokenizer.decode(reply)!r}", flush=True)
    return bool(same.all())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--tokens", type=int, default=16, help="of each reply")
    arguments = parser.parse_args()
    results = [matches(name, arguments.tokens) for name in arguments.models]
    sys.exit(not all(results))
