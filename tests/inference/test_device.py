import json
import subprocess

import pytest
import torch

from inference import device
from inference.device import pick_device
from inference.engines import report
from inference.errors import InferenceError
from playground.commands import doctor


@pytest.mark.parametrize("name", ["cuda:99", "tpu", "cuda:", ""])
def test_a_device_that_isnt_there_is_named(name):
    with pytest.raises(InferenceError, match=f"There is no device '?{name}"):
        pick_device(name)


@pytest.fixture
def machine(monkeypatch):
    """Stands in for a machine with a CUDA 13 build of torch, a driver and some cards."""

    def machine(driver, *cards):
        targets = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120", "compute_120"]
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(device, "driver_cuda_version", lambda: driver)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver >= (13, 0))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda at: cards[at.index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "The card")

    return machine


@pytest.mark.parametrize(
    ("driver", "card", "words"),
    [
        ((12, 8), (8, 9), "for CUDA 12.8, and CUDA 13 is needed. Update the driver to version 580"),
        ((13, 0), (7, 0), "The card has compute capability 7.0, and this torch supports only"),
        ((13, 0), (6, 1), "6.1, and this torch supports only cards from 7.5 to 12.0"),
    ],
)
def test_the_worker_and_doctor_name_a_gpu_that_cannot_be_used(
    machine, caplog, monkeypatch, driver, card, words
):
    machine(driver, card)
    assert pick_device(None).type == "cpu"
    assert words in caplog.text
    with pytest.raises(InferenceError, match=words):
        pick_device("cuda")
    answer = subprocess.CompletedProcess([], 0, json.dumps(report.report()))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    (finding,) = (finding for finding in doctor._devices() if finding.subject == "GPU")
    assert finding.level == "note"  # Hotloop runs on the CPU, so doctor must still exit with 0
    assert words in finding.text


@pytest.mark.parametrize("card", [(7, 5), (8, 9), (12, 1), (13, 0)])
def test_the_first_card_that_torch_supports_is_taken(machine, card):
    machine((13, 1), (6, 1), card)
    assert pick_device(None) == torch.device("cuda:1")


def test_a_gpu_that_was_hidden_on_purpose_is_not_missed(machine, monkeypatch):
    machine((12, 8))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.driver_problem() is None
