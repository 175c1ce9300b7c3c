"""Checkpoints for the tests. Imports are late, so that engine tests run without `transformers`."""

import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def short_read_ceiling():
    """Tests load many models and assert no speed. Workers in their own processes read it all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inference.engines.ceiling.CPU_BYTES", 4 << 20)
        yield


@pytest.fixture(scope="session")
def smollm_folder():
    from inference.models.loading.hub import locate
    from tests.inference.seeded import SMOLLM

    return locate(SMOLLM)


@pytest.fixture(scope="session")
def coder_folder(tmp_path_factory):
    """A seeded Qwen2 checkpoint with fill-in-the-middle tokens. Tests must not change it."""
    from tests.inference import seeded

    folder = tmp_path_factory.mktemp("coder")
    seeded.write_model(folder)
    seeded.write_tokenizer(folder)
    return folder


@pytest.fixture
def coder_copy(coder_folder, tmp_path):
    return shutil.copytree(coder_folder, tmp_path / "model")


@pytest.fixture
def start_redis(redis_build):
    """Starts a server that no other test's worker listens to, always at the same URL."""
    from tests.redis_server import private_redis

    with tempfile.TemporaryDirectory() as folder:
        yield lambda: private_redis(Path(folder), redis_build)


@pytest.fixture
def own_redis(start_redis):
    with start_redis() as url:
        yield url


@pytest.fixture(scope="session")
def qwen_folder(tmp_path_factory):
    """No weights, but a tokenizer that splits text and marks it as Qwen2.5-Coder's does."""
    from tests.inference import seeded

    folder = tmp_path_factory.mktemp("qwen")
    seeded.write_qwen_tokenizer(folder)
    (folder / "config.json").write_text('{"model_type": "qwen2"}')
    return folder
