"""Lanes on one device, and on real processes, against the standard model and the formula."""

import json
import math
import re
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from inference.engines.cache import KVCache
from inference.engines.protocol import Job
from inference.engines.reference.model import Model
from inference.engines.selection import best_model
from inference.engines.torch_engine import TorchEngine
from inference.errors import InferenceError
from inference.lanes.group import RankGroup
from inference.lanes.rank import RankSetup, load_share
from inference.lanes.schedule import Communicator, DistributedCommunicator, through_lanes
from inference.lanes.shares import check_ranks
from inference.models.loading.config import read_architecture
from inference.models.loading.load import load_weights
from inference.models.precision import Precision
from tests.inference import seeded
from tests.inference.engines.jobs import random_tokens, tokens_of

CPU = torch.device("cpu")
TOKENS = random_tokens(40, seeded.SIZES["vocab_size"])
SIZES = {"num_hidden_layers": 5, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 16}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "qwen2": {},
    "qwen3": {},
    "granite": {"attention_multiplier": 0.1, "residual_multiplier": 0.5, "logits_scaling": 3.0},
    "mistral": {"sliding_window": 8},
    "smollm3": {"pad_token_id": None},
}


def checkpoint(folder, family="llama", **lanes):
    seeded.write_model(folder, family, **SIZES, **FAMILIES[family])
    seeded.edit_json(folder / "config.json", **lanes)
    return folder


def logits(model, cache=None):
    """From a prompt, a single token and a few, as an engine's passes are."""
    cache = cache or KVCache(model.weights, 64)
    passes = TOKENS[:35], TOKENS[35:36], TOKENS[36:]
    return torch.cat([model.logits(model.forward(tokens, cache)) for tokens in passes])


def on_one_device(folder, device=CPU):
    return best_model(load_weights(folder, device, torch.float32), 64)


def setup_of(folder, ranks):
    precision, threads = Precision.floats(torch.float32), torch.get_num_threads()
    return RankSetup(folder, (CPU,) * ranks, precision, 64, threads, DistributedCommunicator())


def assert_close(ours, theirs):
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


class Noted(Communicator):
    def __init__(self, events):
        self.events = events

    def all_reduce(self, part):
        self.events.append("send")
        return lambda: self.events.append("wait") or part


@pytest.mark.parametrize("delay", [1, 2, 3, 5])
def test_each_lane_adds_what_the_formula_says(delay):
    lanes, count = 3, 10
    matrices = torch.randn(count, lanes, 4, 4, dtype=torch.float64) / 3
    first = torch.randn(4, dtype=torch.float64)
    streams, o = [first] * lanes, {}
    for n in range(count):
        o |= {(n, lane): (matrices[n, lane] @ streams[lane]).tanh() for lane in range(lanes)}
        for lane in range(lanes):
            if n < 2 * delay:
                added = math.sqrt(lanes) * o[n, lane]
            else:
                added = o[n, lane] + sum(o[n - 2 * delay, j] for j in range(lanes) if j != lane)
            streams[lane] = streams[lane] + added

    modules = [lambda x, m=m: torch.einsum("loi,li->lo", m, x).tanh() for m in matrices]
    merged = through_lanes(first.expand(lanes, 4), modules, lanes, delay, Communicator())
    assert torch.allclose(merged, sum(streams) / lanes)


def test_a_transfer_is_awaited_only_where_it_is_used_and_the_last_layers_send_none():
    events = []
    modules = [lambda x, n=n: events.append(n) or x for n in range(6)]
    through_lanes(torch.ones(2, 1), modules, 2, 1, Noted(events))
    sent_early = [0, "send", 1, "send", 2, "send", "wait", 3, "send", "wait"]
    assert events == [*sent_early, 4, "wait", 5, "wait", "send", "wait"]


@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_delay_lanes_are_the_standard_model(tmp_path, family):
    standard = logits(Model(load_weights(checkpoint(tmp_path, family), CPU, torch.float32), 64))
    seeded.edit_json(tmp_path / "config.json", lanes=4, lane_delay=0)
    assert_close(logits(on_one_device(tmp_path)), standard)
    seeded.edit_json(tmp_path / "config.json", lane_delay=1)
    assert (logits(on_one_device(tmp_path)) - standard).norm() > 0.1 * standard.norm()


@pytest.mark.parametrize(("ranks", "delay"), [(2, 2), (4, 0)])
def test_real_processes_match_one_device_with_drafts_and_copied_caches(tmp_path, ranks, delay):
    reference = on_one_device(checkpoint(tmp_path, lanes=4, lane_delay=delay))
    job = Job(TOKENS, 20, drafts=False)
    reply = tokens_of(TorchEngine(reference).generate(job, KVCache(reference.weights, 64)))
    with closing(RankGroup(setup_of(tmp_path, ranks), pytest.fail)) as group:
        first, second = group.new_cache(64), group.new_cache(64)
        assert_close(logits(group, first), logits(reference))
        second.copy_entries(first, slice(0, 30))
        second.tokens = first.tokens[:30]
        drafting = replace(job, drafts=True, prediction=(*reply[:9], 0, *reply[10:]))
        passes = list(TorchEngine(group, (10, 11, 12, 13)).generate(drafting, second))
    assert tokens_of(passes) == reply
    assert passes[0].width == 10
    assert len(passes) < len(reply)


def test_a_rank_holds_only_its_share(tmp_path):
    whole = load_weights(checkpoint(tmp_path), CPU, torch.float32)
    share = load_share(setup_of(tmp_path, 4), 3)
    for name in ("qkv", "output", "gate_up", "down"):
        held = getattr(share._layers[0][0], name).matrix.values.untyped_storage().nbytes()
        assert 4 * held == getattr(whole.layers[0], name).matrix.values.nbytes
    assert 4 * KVCache(share.weights, 8).entries.nbytes == KVCache(whole, 8).entries.nbytes
    assert share.weights.embedding.untyped_storage().nbytes() == 0


@pytest.mark.parametrize(("lanes", "ranks", "fitting"), [(1, 3, "1, 2, 4"), (2, 4, "1, 2")])
def test_ranks_that_do_not_fit_are_refused_with_those_that_do(tmp_path, lanes, ranks, fitting):
    sizes = read_architecture(checkpoint(tmp_path, lanes=lanes))
    with pytest.raises(InferenceError, match=rf"{ranks} ranks can't .* It runs on {fitting}\.$"):
        check_ranks(sizes, ranks)


@pytest.mark.parametrize(
    "wrong", [{"lanes": 3}, {"lanes": 0}, {"lane_delay": 1}, {"lanes": 2, "lane_delay": 6}]
)
def test_a_config_whose_lanes_cannot_be_is_refused(tmp_path, wrong):
    name, value = list(wrong.items())[-1]
    with pytest.raises(InferenceError, match=re.escape(f"has {name} = {json.dumps(value)}")):
        read_architecture(checkpoint(tmp_path, **wrong))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="NCCL needs a GPU")
def test_on_a_gpu_through_nccl_the_lanes_match_the_cpu(tmp_path):
    reference = logits(on_one_device(checkpoint(tmp_path, lanes=4, lane_delay=2)))
    setup = replace(setup_of(tmp_path, 1), devices=(torch.device("cuda", 0),))
    with closing(RankGroup(setup, pytest.fail)) as group:
        assert_close(logits(group, group.new_cache(64)).cpu(), reference)
