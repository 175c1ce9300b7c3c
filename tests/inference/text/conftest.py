from functools import cache

import pytest

from inference.text.input_processor import InputProcessor
from inference.text.tokenizer import Tokenizer
from tests.inference.text.chatting import CONTROLS, TEMPLATES, Model, write_family


@pytest.fixture(scope="session")
def coder_tokenizer(coder_folder):
    return Tokenizer(coder_folder)


@pytest.fixture(scope="session")
def smollm_tokenizer(smollm_folder):
    return Tokenizer(smollm_folder)


@pytest.fixture(scope="session")
def coder(coder_folder):
    return InputProcessor(coder_folder, vocab=448, context=256)


@pytest.fixture(scope="session")
def smollm(smollm_folder):
    return InputProcessor(smollm_folder, vocab=49152, context=256)


@pytest.fixture(scope="session")
def family(coder_folder, tmp_path_factory):
    """Returns the `Model` of a family in `TEMPLATES`, whose template may be given an ending."""

    @cache
    def family(name, ending="", context=8192):
        folder = tmp_path_factory.mktemp(name)
        write_family(coder_folder, folder, TEMPLATES[name] + ending, CONTROLS[name])
        return Model(folder, context=context)

    return family


@pytest.fixture(params=TEMPLATES)
def model(request, family):
    return family(request.param)
