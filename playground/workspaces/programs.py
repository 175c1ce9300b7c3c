"""The shell line that runs a source file in a language other than Python."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

INPUT_FILE = ".hotloop-input"  # in the sandbox's copy only, and gone before the program starts
# Left to itself, Java sizes its heap and its threads by the machine, and not by a run's limits.
JAVA_OPTIONS = ("-Xms16m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_JAVA_PACKAGE = re.compile(r"^\s*package\s+([\w.]+)\s*;", re.MULTILINE)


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
RUNNABLE = (".py", ".java", *LANGUAGES)


def language_of(path: str, text: str, paths: Collection[str]) -> Language | None:
    """Returns how to run the file at `path`. In a Go module or a crate, its package is run."""
    file = PurePosixPath(path)
    if file.suffix == ".java":
        return _java(file, text)
    if file.suffix == ".go" and (module := _folder_with("go.mod", file, paths)):
        folder, package = f"./{module}", f"./{file.parent.relative_to(module)}"
        return Language("Go", "go", f"cd {shlex.quote(folder)} && go run {shlex.quote(package)}")
    if file.suffix == ".rs" and (crate := _folder_with("Cargo.toml", file, paths)):
        options = ["--manifest-path", f"./{crate}/Cargo.toml"]
        for folder, kind in (("src/bin", "--bin"), ("examples", "--example")):
            if file.parent == crate / folder:
                options.append(f"{kind}={file.stem}")
        return Language("Rust", "cargo", f"cargo run --quiet {shlex.join(options)} --")
    return LANGUAGES.get(file.suffix)


def _folder_with(name: str, file: PurePosixPath, paths: Collection[str]) -> PurePosixPath | None:
    """Returns the nearest folder above `file` that has a file of that name."""
    return next((folder for folder in file.parents if str(folder / name) in paths), None)


def _java(file: PurePosixPath, text: str) -> Language:
    """Compiles the file with the project's classes that it uses, and runs the class of its name."""
    package = found[1].split(".") if (found := _JAVA_PACKAGE.search(text)) else []
    is_in_place = list(file.parent.parts[-len(package) :]) == package
    sources = shlex.quote(f"./{file.parents[len(package) if is_in_place else 0]}")
    for_compiler = " ".join(f"-J{option}" for option in JAVA_OPTIONS)
    build = f'javac {for_compiler} -sourcepath {sources} -d "$TMPDIR/classes" {{file}}'
    places = f'-Djava.io.tmpdir="$TMPDIR" -Duser.home="$HOME" -cp "$TMPDIR/classes":{sources}'
    main = shlex.quote(".".join([*package, file.stem]))
    return Language("Java", "javac", f"{build} && java {' '.join(JAVA_OPTIONS)} {places} {main}")


def shell_line(language: Language, path: str, arguments: Sequence[str]) -> str:
    """Returns the line that runs the file, with `INPUT_FILE` as its standard input."""
    run = language.line.replace("{file}", shlex.quote(f"./{path}"))
    return f"exec <{INPUT_FILE}; rm {INPUT_FILE}; {run} {shlex.join(arguments)}"
