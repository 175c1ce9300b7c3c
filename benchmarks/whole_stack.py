"""What reaches a websocket client of `hotloop up`, beside the engine's own speed, on a GPU.

    python -m benchmarks whole_stack --shape smollm2-1.7b

It serves seeded random weights in a real shape, with a real tokenizer, scaled so that the likeliest
token is always the last one again. Very hot, it repeats nothing, and each pass writes one token.
Greedy, every draft is right: that says nothing about real text, but is the transport's worst load.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import save_file

from inference import limits
from inference.bench.shapes import SHAPES, seeded_weights
from tests.inference.engines.monokernel.oracle import config_of, named_tensors
from tests.playground.stack import MODEL, running_stack

REQUESTS = 7
AGENT_RUNS = 5
TIED = [name for name, sizes in SHAPES.items() if sizes.tied_embeddings]
CODE = Path(__file__).read_text()
CHAT = {"type": "chat", "messages": [{"role": "user", "content": CODE[:900]}]}
EDIT = {"type": "edit", "text": CODE[:900], "instruction": "Add type hints."}
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n",
}
WORKLOADS = {
    "no repeats, 500 tokens": CHAT | {"temperature": 100, "max_tokens": 500},
    "one token repeated, 500 tokens": CHAT | {"max_tokens": 500},
    "one token repeated, 4,000 tokens": CHAT | {"max_tokens": 4000},
    "an edit, one token repeated, 500 tokens": EDIT | {"max_tokens": 500},
}


def write_checkpoint(folder, sizes, tokenizer):
    folder.mkdir()
    weights = seeded_weights(sizes, torch.device("cuda"), torch.bfloat16)
    weights.embedding.mul_(128)
    weights.final_norm.div_(128)
    tensors = dict(named_tensors(weights))
    del tensors["lm_head.weight"]
    save_file(
        {name: tensor.cpu() for name, tensor in tensors.items()}, folder / "model.safetensors"
    )
    config = config_of(sizes)
    config.tie_word_embeddings, config.max_position_embeddings = (
        sizes.tied_embeddings,
        sizes.context,
    )
    config.save_pretrained(folder)
    for path in Path(tokenizer).glob("tokenizer*.json"):
        shutil.copy(path, folder)
    os.sync()  # or the database's commits would wait for these gigabytes to reach the disk


def stream(socket, **fields):
    """Returns the reply's stats, and the tokens/s that arrived after the first delta."""
    socket.send(json.dumps({"type": "complete", "id": 1, **fields}))
    arrivals = []
    while (reply := json.loads(socket.recv()))["type"] != "done":
        if reply["type"] == "error":
            raise SystemExit(reply["message"])
        if reply["type"] == "delta":
            arrivals.append((time.perf_counter(), reply["tokens"]))
    tokens = [count for _, count in arrivals]
    if sum(tokens) != reply["stats"]["output_tokens"]:
        raise SystemExit("Tokens were lost on the way.")
    seconds = arrivals[-1][0] - arrivals[0][0]
    return reply["stats"], sum(tokens[1:]) / seconds if seconds else 0


def report_speed(socket):
    for name, fields in WORKLOADS.items():
        runs = [stream(socket, seed=seed, **fields) for seed in range(REQUESTS)]
        runs = [run for run in runs if run[1]]
        shares = [received / stats["tokens_per_second"] for stats, received in runs]
        engine = statistics.median(stats["tokens_per_second"] for stats, _ in runs)
        print(
            f"{name}: {runs[0][0]['engine']} wrote {engine:,.0f} tokens/s, and the client got "
            f"{statistics.median(shares):.1%} of that (lowest {min(shares):.1%})"
        )


def report_agent(client):
    """Times the agent on a project where every try fails, so each run spends its whole budget."""
    for _ in range(AGENT_RUNS):
        began = time.perf_counter()
        *frames, ending = client.ask({"type": "run", "files": PROJECT})
        seconds = time.perf_counter() - began
        if ending["type"] == "error":
            raise SystemExit(ending["message"])
        steps = [frame for frame in frames if frame["type"] == "step"]
        replies = [step["stats"] for step in steps if step["stats"]]
        parts = {
            "starting": sum(step["elapsed_ms"] for step in steps if step["phase"] == "inspect"),
            "reading": sum(reply["first_token_ms"] or 0 for reply in replies),
            "writing": sum(reply["decode_ms"] or 0 for reply in replies),
            "waiting for tests": sum(s["elapsed_ms"] for s in steps if s["phase"] == "test"),
        }
        parts["the rest"] = seconds * 1000 - sum(parts.values())
        print(
            "The agent: {attempts} tries, {test_runs} runs of the tests and {output_tokens:,} "
            "tokens".format(**ending["stats"]),
            f"in {seconds:.2f} s:",
            ", ".join(f"{name} {ms / 1000:.2f}" for name, ms in parts.items()),
        )


def used_bytes():
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def report_memory(socket, sizes, used_before):
    """Reports memory after a prompt that fills the context, when torch's temporaries peak."""
    stats, _ = stream(socket, prefix=CODE * 40, max_tokens=64)
    weights = 2 * sizes.parameters
    caches = 2 * sizes.cache_values_per_position * sizes.context * limits.MAX_CACHES
    print(
        f"After a prompt of {stats['prompt_tokens']:,} tokens the stack holds "
        f"{(used_bytes() - used_before) / 1e9:.2f} GB of {stats['device']}. The weights are "
        f"{weights / 1e9:.2f} GB, and {limits.MAX_CACHES} KV caches {caches / 1e9:.2f} GB."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shape", choices=TIED, default="smollm2-1.7b")
    parser.add_argument("--tokenizer", help=f"a folder (default: {MODEL}'s)")
    options = parser.parse_args()
    sizes = SHAPES[options.shape]
    tokenizer = options.tokenizer or snapshot_download(MODEL, allow_patterns="tokenizer*.json")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder / "model", sizes, tokenizer)
        torch.cuda.empty_cache()
        used_before = used_bytes()
        flags = (f"--model={folder / 'model'}", "--device=cuda")
        with running_stack(folder, *flags) as stack, stack.client() as client:
            print(stack.output)
            report_speed(client.socket)
            report_memory(client.socket, sizes, used_before)
            report_agent(client)


if __name__ == "__main__":
    main()
