import pytest

from inference.client import Client
from tests.inference import seeded


@pytest.fixture(scope="session")
def endless_folder(tmp_path_factory):
    """A seeded checkpoint whose greedy reply is always letters, and never ends by itself."""
    folder = tmp_path_factory.mktemp("endless")
    vocabulary = seeded.write_tokenizer(folder).get_vocab()
    letters = [token for piece, token in vocabulary.items() if piece.isascii() and piece.isalpha()]
    model = seeded.write_model(folder, max_position_embeddings=200_000)
    head = model.lm_head.weight.data
    head[[token for token in range(len(head)) if token not in letters]] = 0
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def client(own_redis):
    with Client(own_redis) as client:
        yield client
