"""How a checkpoint's makers want it sampled, and the tokens that end its replies."""

from dataclasses import dataclass
from pathlib import Path

from inference.models.loading.settings import Settings
from inference.request import Sampling


@dataclass(frozen=True)
class GenerationDefaults:
    sampling: Sampling
    end_tokens: frozenset[int]


def read_generation_defaults(folder: Path) -> GenerationDefaults:
    config = Settings.read(folder / "config.json")
    stated = Settings.read(folder / "generation_config.json", optional=True)
    source = stated if stated.values else config  # old checkpoints keep it all in config.json
    sampling = Sampling(
        temperature=source.number("temperature", 1, zero=True) if source.flag("do_sample") else 0,
        top_k=max(source.count("top_k", 0, least=-1), 0),
        top_p=min(source.number("top_p", 1, zero=True), 1),
        repetition_penalty=source.number("repetition_penalty", 1),
        min_p=min(source.number("min_p", 0, zero=True), 1),
    )
    return GenerationDefaults(sampling, _end_tokens(config) | _end_tokens(stated))


def _end_tokens(settings: Settings) -> frozenset[int]:
    stated = settings.get("eos_token_id", [])
    ids = stated if isinstance(stated, list) else [stated]
    if not all(isinstance(token, int) for token in ids):
        settings.refuse("eos_token_id", "a token id or a list of them")
    return frozenset(ids)
