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
    assert reason == "The monokernel is not used, because it needs an NVIDIA GPU."
    assert len(engine.pass_costs) == 16
    assert list(engine.pass_costs) == sorted(set(engine.pass_costs))


def test_int8_is_refused_where_it_would_be_ignored(model):
    with pytest.raises(InferenceError, match="Only the monokernel reads int8, and it needs"):
        selection.best_engine(model, 1e10, int8=True)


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
