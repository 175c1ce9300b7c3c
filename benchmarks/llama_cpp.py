"""A CPU worker beside llama.cpp, at the same threads and bits per weight, on real weights.

    python -m benchmarks llama_cpp ~/llama.cpp EDITS --dtype int4 --model MODEL

The folder is a checkout with `llama-server` and `llama-quantize` in `build/bin`, built for this
processor. EDITS is gzipped JSON Lines with `text` and `instruction`. Both get the same prompt
tokens and write greedily, and they take turns request by request. llama.cpp writes as many tokens
as the worker did, at most.
"""

import argparse
import gzip
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psutil
import torch

from inference.client import Client
from inference.engines.selection import precisions
from inference.flags import Flags
from inference.models.loading.config import read_architecture
from inference.models.loading.hub import locate
from inference.request import Chat, Edit, Message, Request
from inference.text.input_processor import InputProcessor
from tests.redis_server import private_redis

CONTEXT = 2048
NEW_TOKENS = 96
NEW_CODE = (
    "Write a Python class for a least recently used cache.",
    "Write a Python function that reads a CSV file and prints the mean of each column.",
    "Write a JavaScript function that debounces another.",
)
GGUF_TYPES = {"bfloat16": ("bf16", "f16"), "int8": ("q8_0",), "int4": ("q4_0", "q4_k_m")}
LOOKUP = ("--spec-type", "ngram-simple")


@contextmanager
def running(command, is_ready, threads):
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            while not is_ready():
                if process.poll() is not None:
                    log.seek(0)
                    raise SystemExit(log.read().decode(errors="replace"))
                time.sleep(0.2)
            yield process
        finally:
            process.terminate()
            process.wait()


@contextmanager
def llama_server(checkout, gguf, threads, *flags):
    """Yields a function from a prompt and a length to tokens and seconds, read and written."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        with suppress(OSError), urlopen(f"{url}/health"):
            return True

    def complete(prompt, length):
        body = {"prompt": prompt, "n_predict": length, "temperature": 0, "cache_prompt": False}
        with urlopen(f"{url}/completion", json.dumps(body).encode()) as response:
            timings = json.load(response)["timings"]
        read = timings["prompt_n"], timings["prompt_ms"] / 1e3
        return *read, timings["predicted_n"] - 1, timings["predicted_ms"] / 1e3

    sizes = ("-c", CONTEXT, "-np", 1, "-t", threads, "--cache-ram", 0, "--port", port)
    command = [checkout / "build/bin/llama-server", "-m", gguf, *map(str, sizes), *flags]
    with running(command, is_ready, threads):
        yield complete


def converted(checkout, folder, kind):
    """Returns the model as a GGUF file, which is kept in the checkout for the next run."""
    gguf = checkout / f"{folder.name}-{kind}.gguf"
    if gguf.exists():
        return gguf
    partial = gguf.with_suffix(".partial")
    if kind == "f16":
        script = checkout / "convert_hf_to_gguf.py"
        command = [sys.executable, script, folder, "--outtype", kind, "--outfile", partial]
    else:
        source = converted(checkout, folder, "f16")
        command = [checkout / "build/bin/llama-quantize", source, partial, kind]
    subprocess.run(command, check=True)
    return partial.rename(gguf)


def workloads(path, count):
    lines = gzip.decompress(path.read_bytes()).splitlines()
    rows = map(json.loads, random.Random(0).sample(lines, count))
    yield from (("new code", Chat((Message("user", task),)), NEW_TOKENS) for task in NEW_CODE)
    yield from (("edits", Edit(row["text"], row["instruction"], "a.py"), None) for row in rows)


def timed(client, request):
    """Returns the tokens and seconds that the worker took to read, and then to write."""
    *_, done = client.stream(request)
    stats, written = done.stats, done.stats.output_tokens - 1
    read = stats.prompt_tokens - stats.cached_tokens, stats.first_token_ms / 1e3
    return *read, written, written / stats.tokens_per_second


def compare(client, peers, processor, work):
    runs = defaultdict(list)
    for name, prompt, length in work:
        for drafts in (True, False) if name == "new code" else (True,):
            ids = uuid.uuid4().hex, uuid.uuid4().hex
            request = Request(*ids, prompt, 0, length, temperature=0, drafts=drafts)
            *_, written, _ = row = timed(client, request)
            runs[name, "Hotloop" if drafts else "Hotloop, no drafts"].append(row)
        tokens = list(processor.prepare(request).job.prompt)
        for peer, complete in peers.items():
            if name == "edits" or "lookup" not in peer:
                runs[name, peer].append(complete(tokens, written + 1))
    print(f"{'':40}{'written':>8}{'tokens/s':>10}{'prefill tokens/s':>18}")
    for (name, who), rows in runs.items():
        read, reading, written, writing = map(sum, zip(*rows, strict=True))
        print(f"{name:10}{who:30}{written:8}{written / writing:10.1f}{read / reading:18.0f}")


def report_memory(worker, sizes, dtype):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    precision = precisions(Flags(dtype), torch.device("cpu"), sizes)[0]
    stored, cache = precision.stored_bytes(sizes), precision.cache_bytes(sizes, CONTEXT)
    print(
        f"The worker's peak memory: {peak / 1e9:.2f} GB, for {stored / 1e9:.2f} GB of weights"
        f" and caches of {cache / 1e9:.2f} GB each."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("edits", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", choices=GGUF_TYPES, default="bfloat16")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count(logical=False))
    parser.add_argument("--count", type=int, default=6, help="edits, chosen by a fixed seed")
    options = parser.parse_args()
    checkout, folder, threads = options.checkout, locate(options.model), options.threads
    with ExitStack() as stack:
        peers = {}
        for kind in GGUF_TYPES[options.dtype]:
            gguf = converted(checkout, folder, kind)
            lookup = {f"{kind}, lookup": LOOKUP} if options.count else {}
            for name, flags in {kind: (), **lookup}.items():
                server = llama_server(checkout, gguf, threads, *flags)
                peers[f"llama.cpp {name}"] = stack.enter_context(server)
        data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(private_redis(data))
        client = stack.enter_context(Client(url))
        flags = {"redis-url": url, "model": options.model, "dtype": options.dtype}
        command = [sys.executable, "-m", "inference.worker", "--device=cpu", f"--context={CONTEXT}"]
        command += [f"--{name}={value}" for name, value in flags.items()]
        worker = stack.enter_context(
            running(command, lambda: any(w.state == "ready" for w in client.workers()), threads)
        )
        print(
            f"{options.model} in {options.dtype}, {threads} threads of", client.workers()[0].device
        )
        sizes = read_architecture(folder)
        processor = InputProcessor(folder, sizes.vocab, CONTEXT)
        compare(client, peers, processor, workloads(options.edits, options.count))
        report_memory(worker, sizes, options.dtype)


if __name__ == "__main__":
    main()
