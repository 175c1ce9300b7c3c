"""The training comparison, shrunk: its checkpoints are served as they were trained."""

import asyncio
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from inference.engines.cache import KVCache
from inference.lanes.training import __main__ as command
from inference.lanes.training.recipe import Network
from inference.models.architecture import LayerSpec
from inference.request import Completion, Request
from inference.worker.options import Options
from inference.worker.startup import start

SHRUNK = {"hidden": 32, "layers": (LayerSpec(32),) * 3, "vocab": 300, "context": 48}


def test_each_variant_learns_and_is_served_with_the_logits_that_it_was_trained_to(
    tmp_path, monkeypatch, capsys
):
    variants = {
        name: replace(sizes, **SHRUNK, lane_delay=min(sizes.lane_delay, 3))
        for name, sizes in command.VARIANTS.items()
    }
    monkeypatch.setattr(command, "VARIANTS", variants)
    monkeypatch.setattr(command, "SIZES", variants["standard"])
    source = f"--source={Path(asyncio.__file__).parent}"
    flags = (source, "--device=cpu", "--seeds=1", "--steps=20", "--batch=2")
    assert command.main([str(tmp_path), *flags]) == 0
    losses = dict(re.findall(r"(\w+) +held-out loss ([\d.]+)", capsys.readouterr().out))
    assert losses.keys() == variants.keys()
    assert all(float(loss) < math.log(SHRUNK["vocab"]) - 0.2 for loss in losses.values())

    folder, network = tmp_path / "delayed-0", Network(variants["delayed"], 1, torch.device("cpu"))
    saved = load_file(folder / "model.safetensors")
    network.tensors = {name: saved[f"model.{name}.weight"] for name in network.tensors}
    runtime = start(Options("", str(folder), "cpu", "float32"), "worker", lambda _: None)
    prompt = runtime.processor.prepare(
        Request("a", "", Completion("import os\nimport"), 0)
    ).job.prompt
    model = runtime.engine.model
    served = model.logits(model.forward(prompt, KVCache(model.weights, len(prompt))))
    assert torch.allclose(served, network.logits(torch.tensor([prompt]))[0], atol=1e-4)


@pytest.mark.parametrize("files", [0, 2])
def test_too_little_code_is_refused(tmp_path, capsys, files):
    for number in range(files):
        (tmp_path / f"{number}.py").write_text(f"x = {number}\n")
    assert command.main([str(tmp_path / "out"), f"--source={tmp_path}", "--device=cpu"]) == 2
    assert "too little Python" in capsys.readouterr().err
