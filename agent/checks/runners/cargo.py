"""Runs `cargo test`, and reads a result for each test from what Rust's test harness prints."""

import re
import shlex
from dataclasses import dataclass, replace

from agent.checks.runners.runner import CommandRun, Runner, describe
from agent.sandbox import CollectionError, CommandReport, Failure, Outcome

OUTCOMES = {"ok": Outcome.PASSED, "FAILED": Outcome.FAILED, "ignored": Outcome.SKIPPED}
_TARGET = re.compile(
    r"^ +(?:Running (?:unittests )?(\S+) \(.*?([^/]+)-\w+\)|Doc-tests \S+)$", re.MULTILINE
)
_RESULT = re.compile(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)\b", re.MULTILINE)
_DETAILS = re.compile(
    r"^---- (.+?) stdout ----\n(.*?)(?=^---- .+? stdout ----$|^failures:$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_DOCTEST = re.compile(r"(\S+) - (.*?) ?\(line \d+\)")
_PANIC = re.compile(r"^thread '.*'(?: \(\d+\))? panicked at .*:\n", re.MULTILINE)
_COMPILER_ERROR = re.compile(r"^error(?:\[\w+\])?: .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Cargo(Runner):
    arguments: tuple[str, ...]  # after `cargo test`
    per_test = True

    def line(self, run: CommandRun) -> str:
        every_target = [] if "--no-fail-fast" in self.arguments else ["--no-fail-fast"]
        # The quiet form prints a dot for each test, and no name.
        arguments = [argument for argument in self.arguments if argument not in ("-q", "--quiet")]
        return shlex.join(["cargo", "test", *every_target, *arguments])

    def read(self, run: CommandRun, done: CommandReport) -> None:
        building, *parts = _TARGET.split(run.output)
        for file, crate, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            details = dict(_DETAILS.findall(text))
            for name, verdict in _RESULT.findall(text):
                doctest = _DOCTEST.match(name)
                # A doctest's line is left out of its id, as any edit above it would change that.
                test = (
                    f"{doctest[1]}::{doctest[2] or 'crate'} (doctest)"
                    if doctest
                    else f"{_path_of(run, file or '', crate or '')}::{name}"
                )
                printed = details.get(name) or details.get(doctest[0] if doctest else "", "")
                run.add(
                    test, OUTCOMES[verdict], _failure(run, printed) if verdict == "FAILED" else None
                )
        if "error: could not compile" in building:
            errors = "\n\n".join(_COMPILER_ERROR.findall(building))
            run.errors.append(CollectionError("", describe(errors, run.paths)))


def _path_of(run: CommandRun, file: str, crate: str) -> str:
    """Returns a target's path in the project. Cargo gives it within one of several packages."""
    found = sorted(path for path in run.paths if f"/{path}".endswith(f"/{file}"))
    for path in found if found[1:] else ():
        manifest = path.removesuffix(file) + "Cargo.toml"
        name = re.escape(crate).replace("_", "[-_]")
        if manifest in run.paths and re.search(rf'(?m)^name *= *"{name}"', run.text(manifest)):
            return path
    return found[0] if len(found) == 1 else file


def _failure(run: CommandRun, printed: str) -> Failure:
    """Returns a failure whose message begins at the panic, and not at the output before it."""
    panic = _PANIC.search(printed)
    text = printed[panic.end() :] if panic else printed
    text = re.split(r"(?m)^(?:stack backtrace:|note: run with `RUST_BACKTRACE)", text)[0]
    frames = describe(printed[panic.start() :] if panic else printed, run.paths).frames
    return replace(describe(text or "The test failed.", ()), frames=frames)
