"""Finds the folder that holds a named model's checkpoint, downloading it if need be."""

import errno
import io
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import tqdm, validate_repo_id

from inference import limits
from inference.errors import InferenceError
from inference.models.loading.config import read_architecture, stored_precision
from inference.models.loading.gguf import gguf_refusal, is_gguf
from inference.models.loading.shards import INDEX, SINGLE, require_safetensors, shard_names

log = logging.getLogger(__name__)

# For each kind of device: the default, and what stands in when the hub won't serve it.
DEFAULT_MODELS = {
    "cuda": ("Qwen/Qwen2.5-Coder-1.5B-Instruct", "ibm-granite/granite-3.3-2b-instruct"),
    "cpu": ("Qwen/Qwen2.5-Coder-0.5B-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"),
}
REQUIRED_FILES = ("config.json", "tokenizer.json")
OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)

Check = Callable[[Path], object]


def locate(name_or_folder: str, check: Check | None = None, *, weights: bool = True) -> Path:
    """Returns a model's folder. A hub model that was downloaded before needs no network.

    `check` gets the folder once config.json is in it, and before any weight is downloaded.
    Without `weights`, a download stops short of them.
    """
    folder = _local(name_or_folder) or _cached(name_or_folder)
    if folder is None:
        return _download(name_or_folder, check, weights=weights)
    if check:
        check(folder)
    return folder


def is_present(name_or_folder: str) -> bool:
    """Returns whether there is nothing left to download."""
    return bool(_local(name_or_folder) or _cached(name_or_folder))


def _local(name_or_folder: str) -> Path | None:
    """Returns the folder of that name, or None for what can only be a hub name."""
    path = Path(os.path.expanduser(name_or_folder))  # noqa: PTH111 (Path's raises for ~unknown)
    if name_or_folder and path.is_dir():
        require_safetensors(name_or_folder, [file.name for file in path.iterdir()])
        return path
    if path.is_file():
        if is_gguf(path):
            raise gguf_refusal(name_or_folder)
        raise _not_found(f"{name_or_folder} is a file. Name the folder that holds the checkpoint.")
    try:
        validate_repo_id(name_or_folder)
    except HFValidationError:
        if "gguf:" in name_or_folder.lower():  # as llama.cpp and Ollama name a repository's file
            raise gguf_refusal(name_or_folder) from None
        raise _not_found(
            f"There is no folder {name_or_folder!r}, and that is not a hub name like owner/model."
        ) from None
    return None


def locate_default(
    device_type: str, check: Check | None = None, *, weights: bool = True
) -> tuple[str, Path]:
    """Returns the default model's name and folder."""
    preferred, substitute = DEFAULT_MODELS[device_type]
    try:
        return preferred, locate(preferred, check, weights=weights)
    except InferenceError as error:
        if error.code != "model_not_found":
            raise
        log.warning("The default model isn't available, so using %s. %s", substitute, error)
    return substitute, locate(substitute, check, weights=weights)


def _cached(name: str) -> Path | None:
    config = try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    needed = (*REQUIRED_FILES, *shard_names(folder))
    return folder if all((folder / file).exists() for file in needed) else None


def _download(name: str, check: Check | None, *, weights: bool) -> Path:
    """Downloads the weights last, so a model is refused before them and is whole once they come."""
    with _explaining_hub_errors(name):
        # Unlike a download, this call doesn't retry, so a refusal is known at once.
        listing = HfApi().model_info(name, timeout=limits.HUB_TIMEOUT, files_metadata=True)
    files = {file.rfilename: file.size or 0 for file in listing.siblings or ()}
    bases = listing.card_data.get("base_model") if listing.card_data else None
    original = bases[0] if isinstance(bases, list) and len(bases) == 1 else bases
    require_safetensors(name, files, original if isinstance(original, str) else None)
    for file in REQUIRED_FILES:
        if file not in files:
            raise _not_found(f"{name} has no {file}. Choose a model that has one.")

    folder = _fetch(name, "config.json").parent
    read_architecture(folder)
    stored_precision(folder, torch.bfloat16)
    if check:
        check(folder)
    log.info("Downloading %s to %s", name, constants.HF_HUB_CACHE)
    for file in ("tokenizer.json", *OPTIONAL_FILES, *([] if SINGLE in files else [INDEX])):
        if file in files:
            _fetch(name, file, revision=folder.name)
    _require_room(name, folder, {file: files.get(file, 0) for file in shard_names(folder)})
    for file in shard_names(folder) if weights else ():
        _fetch(name, file, revision=folder.name, **_progress_options(file))
    return folder


def _require_room(name: str, folder: Path, sizes: dict[str, int]) -> None:
    needed = sum(size for file, size in sizes.items() if not (folder / file).exists())
    begun = sum(file.stat().st_size for file in folder.parents[1].glob("blobs/*.incomplete"))
    if needed - begun > (free := shutil.disk_usage(folder).free):
        raise _cant_save(name, f"it needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")


def _fetch(name: str, file: str, **options: Any) -> Path:
    with _explaining_hub_errors(name):
        return Path(hf_hub_download(name, file, **options))


@contextmanager
def _explaining_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError:
        raise _not_found(
            f"{name} is gated. Accept its terms on its hub page, and set HF_TOKEN."
        ) from None
    except RepositoryNotFoundError:
        raise _not_found(
            f"There is no folder and no hub model named {name}. If it is private, set HF_TOKEN."
        ) from None
    except Exception as error:  # the hub's HTTP and transfer libraries share no base class
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            raise _cant_save(name, error.strerror) from None
        cause = error.__cause__ if hasattr(error.__cause__, "response") else error
        if (response := getattr(cause, "response", None)) is not None:
            problem = f"The hub refused {name} (HTTP {response.status_code})."
        else:
            problem = f"{name} is not in the cache, and the hub can't be reached ({_gist(error)})."
        raise _not_found(f"{problem} --model takes another name, or a folder.") from None


def _gist(error: Exception) -> str:
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def _cant_save(name: str, reason: str | None) -> InferenceError:
    return InferenceError(
        "download_failed",
        f"{name} can't be saved in {constants.HF_HUB_CACHE}: {reason}. "
        "Make room there, or set HF_HOME to another folder.",
    )


def _not_found(message: str) -> InferenceError:
    return InferenceError("model_not_found", message)


def _progress_options(file: str) -> dict[str, Any]:
    """Returns download options that log progress, since the hub's own bar needs a terminal."""
    if sys.stderr.isatty():
        return {}

    class LoggedProgress(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options |= {
                "disable": False,
                "file": io.StringIO(),
                "mininterval": limits.PROGRESS_INTERVAL,
                "bar_format": "{percentage:.0f}% of {total_fmt}B",
            }
            super().__init__(*arguments, **options)

        def display(self, *_: Any, **__: Any) -> None:
            stages = self.desc.split(": ")[1:]  # a Xet download has two bars
            log.info("%s: %s", ", ".join([file, *stages]), self)

    return {"tqdm_class": LoggedProgress}
