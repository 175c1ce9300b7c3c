"""What rounded weights and an fp8 cache cost a real model, on Python's standard library.

    python -m benchmarks quality ibm-granite/granite-3.3-2b-instruct

Each precision runs in the C kernels, and is set beside bfloat16 weights with float32 sums.
"""

import argparse
import importlib
import inspect
import math
from dataclasses import replace

import torch
from tokenizers import Tokenizer

from inference.engines.cache import KVCache
from inference.engines.cpu.compiler import library
from inference.engines.cpu.model import CpuModel
from inference.models.formats.kv import FP8_CACHE
from inference.models.loading.config import read_architecture
from inference.models.loading.hub import locate
from inference.models.loading.load import load_weights
from inference.models.precision import Precision

# The way of rounding was chosen on argparse, configparser, fractions and tarfile, so not those.
MODULES = ("calendar", "difflib", "heapq", "logging", "pathlib", "shutil", "statistics", "zipfile")
EXACT = Precision.floats(torch.bfloat16)


def passages(folder, length):
    """Returns `length` tokens from the middle of each module, and the token that follows."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    sources = (inspect.getsource(importlib.import_module(module)) for module in MODULES)
    whole = (tokenizer.encode(source).ids for source in sources)
    return [ids[len(ids) // 2 :][: length + 1] for ids in whole]


def predictions(folder, precision, texts):
    """Yields each text's log-probabilities: [tokens, vocab]."""
    weights = load_weights(folder, torch.device("cpu"), precision)
    model = CpuModel(weights, max(map(len, texts)), library())
    for text in texts:
        yield model.logits(model.forward(text[:-1], KVCache(weights, len(text)))).log_softmax(-1)


def losses(predicted, text):
    return -predicted[range(len(predicted)), text[1:]]


def comparison(rounded, exact, texts):
    """Reports the perplexity, its rise and standard error over tokens, and the mean KL."""
    ours, theirs, divergences = [], [], []
    for predicted, wanted, text in zip(rounded, exact, texts, strict=True):
        ours.append(losses(predicted, text))
        theirs.append(losses(wanted, text))
        divergences.append((wanted.exp() * (wanted - predicted)).sum(-1))
    rises = torch.cat(ours) - torch.cat(theirs)
    return (
        f"perplexity {torch.cat(ours).mean().exp():.3f}, {rises.mean().expm1():+.2%}"
        f" ± {rises.std() / math.sqrt(len(rises)):.2%}, KL {torch.cat(divergences).mean():.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=512, help="from each of eight modules")
    options = parser.parse_args()
    folder = locate(options.model)
    texts = passages(folder, options.tokens)
    exact = list(predictions(folder, EXACT, texts))
    plain = torch.cat([*map(losses, exact, texts)])
    print(f"{options.model}, {len(plain)} tokens: perplexity {plain.mean().exp():.3f} in bfloat16")
    precisions = {
        "int8": Precision.int8(torch.bfloat16),
        "int4": Precision.int4(torch.bfloat16, read_architecture(folder)),
        "fp8 cache": replace(EXACT, cache=FP8_CACHE),
    }
    for name, precision in precisions.items():
        print(f"{name:10}", comparison(predictions(folder, precision, texts), exact, texts))


if __name__ == "__main__":
    main()
