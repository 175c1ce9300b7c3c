import weakref

import pytest
import torch

from inference.bench.shapes import seeded_weights
from inference.engines import selection
from inference.engines.monokernel.plan import Card
from inference.errors import InferenceError
from tests.inference.engines.monokernel.variants import SMALL


@pytest.fixture(scope="module")
def model():
    weights = seeded_weights(SMALL["small-wide"][0], torch.device("cpu"), torch.bfloat16)
    return selection.best_model(weights, 64)


def test_a_cpu_gets_the_torch_engine_with_drafts_and_is_told_why(model):
    engine, reason = selection.best_engine(model, 1e10)
    assert (engine.name, engine.dtype) == ("torch", torch.bfloat16)
    assert reason.startswith("It runs on C kernels built for this processor.")
    assert len(engine.pass_costs) == 16
    assert list(engine.pass_costs) == sorted(set(engine.pass_costs))


def test_int8_on_a_cpu_lets_go_of_the_checkpoints_matrices():
    weights = seeded_weights(SMALL["small-wide"][0], torch.device("cpu"), torch.bfloat16)
    original = weakref.ref(weights.layers[0].down.weight)
    model = selection.best_model(weights, 64, int8=True)
    del weights
    assert original() is None
    assert selection.best_engine(model, 1e10, int8=True)[0].dtype == torch.int8


def test_int8_is_refused_where_it_would_be_ignored(monkeypatch):
    odd_sizes = SMALL["small-biased"][0]
    with pytest.raises(InferenceError, match="C kernels read int8, and they need widths that"):
        selection.precisions("int8", torch.device("cpu"), odd_sizes)
    monkeypatch.setattr(selection, "device_obstacle", lambda _: "it needs a newer card")
    with pytest.raises(InferenceError, match="monokernel reads int8, and it needs a newer card"):
        selection.monokernel_obstacle(torch.device("cuda"), odd_sizes, torch.bfloat16, int8=True)


def test_a_kernel_that_cannot_be_set_up_leaves_the_torch_engine(model, monkeypatch):
    engine_module = pytest.importorskip("inference.engines.monokernel.engine")

    def out_of_memory(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(selection, "device_obstacle", lambda _: None)
    monkeypatch.setattr(Card, "of", lambda _: Card((9, 0), 132, 227 << 10))
    monkeypatch.setattr(engine_module, "MonokernelEngine", out_of_memory)
    engine, reason = selection.best_engine(model, 1e10)
    assert engine.name == "torch"
    assert "second copy of the weights" in reason
