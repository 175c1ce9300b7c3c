"""Builds a tokenizer's draft table from the standard library and Hotloop's own dependencies.

That takes a minute or two, so it runs as a process of its own, at the lowest priority, and the
result is kept on disk. Nothing else on the machine is read: a table made from private code would
reveal that code through the speed of replies.
"""

import hashlib
import os
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tokenizers import Tokenizer

from inference.engines.builds import cached_build
from inference.engines.drafting.counting import count_table
from inference.engines.drafting.table import TOKEN_MASK, DraftTable
from inference.errors import InferenceError

VARIABLE = "HOTLOOP_DRAFT_TABLE"  # `off` does without it
FORMAT = 1  # raise it when the table's layout or its counting changes
SUFFIXES = (".py", ".js", ".h", ".md")
FILE_CHARACTERS = 40_000  # the most that are read of one file
PACKAGE_CHARACTERS = 4_000_000  # and of one package, so that the largest don't drown the others
LONGEST_LINES = 100  # characters, on average. Files with longer ones are generated or minified


def is_wanted() -> bool:
    return os.environ.get(VARIABLE) != "off"


def draft_table(tokenizer: Path, vocab: int) -> DraftTable:
    """Returns the table for a `tokenizer.json`, and first builds it if it isn't on disk."""
    recipe = FORMAT, hashlib.sha256(tokenizer.read_bytes()).hexdigest()
    return DraftTable(cached_build(recipe, lambda: _built_apart(tokenizer), "drafts"), vocab)


def _built_apart(tokenizer: Path) -> bytes:
    """The builder ends when its input closes, so it never outlives this process."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as lifeline, os.fdopen(writing, "wb"):
        built = subprocess.run(
            [sys.executable, "-P", "-m", __name__, tokenizer],
            stdin=lifeline,
            capture_output=True,
            env=os.environ
            | {"TOKENIZERS_PARALLELISM": "false", "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that Ctrl-C is the starter's alone
            check=False,
        )
    if built.returncode:
        lines = built.stderr.decode(errors="replace").splitlines()
        cause = lines[-1] if lines else f"its builder ended with status {built.returncode}"
        raise InferenceError("no_draft_table", f"The draft table could not be built: {cause}")
    return built.stdout


def standard_library() -> Iterator[list[Path]]:
    """Yields its modules, and then its tests where they are installed."""
    root = Path(sysconfig.get_path("stdlib"))
    for names in (sys.stdlib_module_names, ["test"]):
        yield [path for n in names for path in (*root.glob(f"{n}.py"), *(root / n).rglob("*.py"))]


def dependencies(name: str = "hotloop") -> Iterator[list[Path]]:
    """Yields the files of each package that `name` needs, directly or not.

    One that was installed from a folder or an address may be a private fork, so it is left out.
    """
    names = [canonicalize_name(name)]
    for needed in names:
        for package in list(metadata.distributions(name=needed))[:1]:
            for requirement in map(Requirement, package.requires or ()):
                applies = not requirement.marker or requirement.marker.evaluate({"extra": ""})
                if applies and canonicalize_name(requirement.name) not in names:
                    names.append(canonicalize_name(requirement.name))
            if needed != names[0] and package.read_text("direct_url.json") is None:
                files = package.files or ()
                yield [
                    Path(f.locate()) for f in files if f.suffix in SUFFIXES or f.name == "METADATA"
                ]


def sample_of(files: list[Path]) -> Iterator[str]:
    """Yields texts from all over a package, until there are enough."""
    left = PACKAGE_CHARACTERS
    for path in sorted(files, key=lambda path: (hashlib.sha256(bytes(path)[-24:]).digest(), path)):
        text = path.read_text("utf-8", "replace")[:FILE_CHARACTERS]
        if len(text) <= LONGEST_LINES * (text.count("\n") + 1):
            yield text
            if (left := left - len(text)) <= 0:
                return


def build(tokenizer_file: Path) -> bytes:
    """Returns the table as it is stored."""
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    files = [
        np.array(tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids, np.uint32)
        for package in (*standard_library(), *dependencies())
        for text in sample_of(package)
    ]
    return count_table([ids[ids < TOKEN_MASK] for ids in files])


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_input, daemon=True).start()
    os.nice(19)
    sys.stdout.buffer.write(build(Path(sys.argv[1])))
