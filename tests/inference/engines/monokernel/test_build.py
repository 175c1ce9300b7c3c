"""NVRTC needs no GPU, so these run everywhere."""

import sys
from dataclasses import replace

import pytest
import torch

from inference.bench.shapes import SHAPES
from inference.engines.monokernel.plan import Card, Plan, model_obstacle
from inference.engines.monokernel.status import KernelError
from inference.engines.monokernel.tuning import tuned_launch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux only")

H100 = Card((9, 0), 132, 227 << 10)
PLANS = {
    "default": Plan(SHAPES["qwen2.5-1.5b"], H100),
    "many-kv-heads": Plan(SHAPES["smollm2-1.7b"], H100, profile=True),
    "normed-heads-on-a-consumer-card": Plan(SHAPES["qwen3-4b"], Card((12, 0), 170, 99 << 10)),
    "int8": Plan(SHAPES["qwen2.5-0.5b"], H100, int8=True),
    "widest": Plan(SHAPES["llama3.1-8b"], replace(H100, multiprocessors=114)),
}


@pytest.mark.parametrize("name", PLANS)
def test_it_builds_and_leaves_room_for_the_ring(name):
    from inference.engines.monokernel.compiler import compile_kernel

    build = compile_kernel(PLANS[name])
    assert "warning" not in build.log
    assert build.spilled_bytes <= (0 if name == "default" else 256)
    assert build.shared_bytes <= 44 << 10


def test_a_build_is_kept_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    from inference.engines.monokernel import compiler

    built = []

    def compile_kernel(plan):
        built.append(plan)
        return compiler.Build(plan.header().encode(), "")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "compile_kernel", compile_kernel)
    plan = PLANS["default"]
    cubin = compiler.cached_cubin(plan)
    assert compiler.cached_cubin(plan) == cubin
    assert len(built) == 1
    (stored,) = tmp_path.glob("hotloop/kernels/*")
    stored.write_bytes(stored.read_bytes()[:-1])
    assert compiler.cached_cubin(plan) == cubin
    assert compiler.cached_cubin(PLANS["widest"]) != cubin
    assert len(built) == 3


def test_every_supported_shape_fits():
    assert [model_obstacle(sizes, torch.bfloat16) for sizes in SHAPES.values()] == [None] * 10


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"head_dim": 96}, "this model's have 96"),
        ({"hidden": 5120}, "this model's is 5,120"),
        ({"intermediate": 8970}, "multiples of 32"),
        ({"layers": 2}, "three layers"),
    ],
)
def test_a_model_that_does_not_fit_is_told_why(change, cause):
    assert cause in model_obstacle(replace(SHAPES["qwen2.5-1.5b"], **change), torch.bfloat16)


def test_a_ring_too_small_to_make_progress_is_refused():
    def tuned(ring_bytes):
        return tuned_launch(PLANS["default"], ring_bytes, 1 << 20, 3e12, 2e9)

    launch = tuned(29 << 10)
    assert launch.ring_bytes - launch.copy_bytes >= 24 << 10
    with pytest.raises(KernelError, match="too little shared memory"):
        tuned(26 << 10)
