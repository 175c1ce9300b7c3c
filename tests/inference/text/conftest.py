import pytest

from inference.text.prompter import Prompter
from inference.text.tokenizer import Tokenizer


@pytest.fixture(scope="session")
def coder_tokenizer(coder_folder):
    return Tokenizer(coder_folder)


@pytest.fixture(scope="session")
def smollm_tokenizer(smollm_folder):
    return Tokenizer(smollm_folder)


@pytest.fixture(scope="session")
def coder(coder_folder):
    return Prompter(coder_folder, vocab=448, context=256)


@pytest.fixture(scope="session")
def smollm(smollm_folder):
    return Prompter(smollm_folder, vocab=49152, context=256)
