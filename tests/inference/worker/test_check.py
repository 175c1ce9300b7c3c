"""The check behind `hotloop doctor` finds what would stop a worker, and loads no weight."""

import os
import shutil
from dataclasses import replace

import pytest

from inference.errors import InferenceError
from inference.worker.check import check
from inference.worker.options import Options


def test_it_names_a_flag_a_tokenizer_or_weights_that_would_stop_a_start(endless_folder, tmp_path):
    folder = shutil.copytree(endless_folder, tmp_path / "model")
    options = Options("", str(folder), "cpu", "float32", 1024)
    assert check(options).endswith("in float32, with a context of 1,024 tokens.")
    with pytest.raises(InferenceError, match="--context can't be"):
        check(replace(options, context=10**9))
    for name in ("model.safetensors", "tokenizer.json"):
        os.truncate(folder / name, (folder / name).stat().st_size // 2)
        with pytest.raises(InferenceError, match=name):
            check(options)
