import pytest
import torch

from inference.device import pick_device, pick_dtype
from inference.errors import InferenceError

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["cuda:99", "tpu", "cuda:", ""])
def test_a_device_that_isnt_there_is_named(name):
    with pytest.raises(InferenceError, match=f"There is no device '?{name}"):
        pick_device(name)


def test_a_named_precision_is_kept():
    assert pick_dtype("float16", CPU) == torch.float16
    with pytest.raises(InferenceError, match="There is no dtype 'int3'"):
        pick_dtype("int3", CPU)
