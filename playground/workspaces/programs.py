"""The shell line that runs a source file in a language other than Python."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

INPUT_FILE = ".hotloop-input"  # in the sandbox's copy only, and gone before the program starts


@dataclass(frozen=True)
class Language:
    name: str
    tool: str  # the program that the server must have
    line: str  # with {file} for the source file; the user's arguments follow it


def _compiled(name: str, tool: str, options: str) -> Language:
    line = f'{tool} {{file}} {options} -o "$TMPDIR/program" && "$TMPDIR/program"'
    return Language(name, tool, line)


LANGUAGES = {
    **dict.fromkeys((".js", ".mjs", ".cjs"), Language("JavaScript", "node", "node {file}")),
    **dict.fromkeys((".cc", ".cpp"), _compiled("C++", "c++", "")),
    ".c": _compiled("C", "cc", "-lm"),
    ".go": Language("Go", "go", "go run {file}"),
    ".rb": Language("Ruby", "ruby", "ruby {file}"),
    ".rs": _compiled("Rust", "rustc", "--edition 2021 --crate-name program"),
    ".sh": Language("shell scripts", "bash", "bash {file}"),
}
RUNNABLE = (".py", *LANGUAGES)


def language_of(path: str, paths: Collection[str]) -> Language | None:
    """Returns how to run the file at `path`. In a Go module or a crate, its package is run."""
    file = PurePosixPath(path)
    if file.suffix == ".go" and "go.mod" in paths:
        return Language("Go", "go", 'go run "$(dirname {file})"')
    crates = (folder for folder in file.parents if str(folder / "Cargo.toml") in paths)
    if file.suffix == ".rs" and (crate := next(crates, None)):
        options = ["--manifest-path", f"./{crate}/Cargo.toml"]
        for folder, kind in (("src/bin", "--bin"), ("examples", "--example")):
            if file.parent == crate / folder:
                options.append(f"{kind}={file.stem}")
        return Language("Rust", "cargo", f"cargo run --quiet {shlex.join(options)} --")
    return LANGUAGES.get(file.suffix)


def shell_line(language: Language, path: str, arguments: Sequence[str]) -> str:
    """Returns the line that runs the file, with `INPUT_FILE` as its standard input."""
    run = language.line.replace("{file}", shlex.quote(f"./{path}"))
    return f"exec <{INPUT_FILE}; rm {INPUT_FILE}; {run} {shlex.join(arguments)}"
