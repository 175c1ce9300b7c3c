"""The tools that run code in the sandbox: `run` and `test`."""

from collections.abc import Mapping

from pathspec import GitIgnoreSpec

from agent import limits
from agent.errors import AgentError
from agent.sandbox.limits import MIB, WRITTEN_BYTES, WRITTEN_FILES
from agent.state import RunState
from agent.tools import render
from agent.workspace.source import Source, clip
from agent.workspace.version import Version

TOO_MUCH = (
    f"A command may write {WRITTEN_FILES:,} files, and {WRITTEN_BYTES // MIB} MiB in all, "
    "in folders that can be read back."
)


def run(state: RunState, command: str) -> str:
    """Run a shell command in the project, without a network."""
    if not command.strip() or "\0" in command:
        raise AgentError("The command is empty, or has a NUL character.")
    report = state.verifier.command(command, state.version)
    ending = report.reason or f"Exit status {report.exit_code}."
    lines = report.output.splitlines()[-limits.FAILURES_LISTED :]
    details = [line[: limits.FAILURE_CHARACTERS] for line in lines]
    state.events.step("run", f"Ran `{command}`. {ending}", details, ok=report.exit_code == 0)
    result = f"{ending}\n{clip(report.output)}"
    if not report.written_complete:  # keeping a part could keep a move's deletion alone
        return f"{result}\nWhat it wrote was thrown away. {TOO_MUCH}"
    before, after = state.version, _with_written(state.version, report.written)
    if not after.differences(before):
        return result
    if problem := state.problem(after):
        return f"{result}\nWhat it wrote was thrown away. {problem}"
    state.change(after)
    state.finish_steps("edit", *after.differences(before))
    return f"{result}\n{render.after_change(state, before, 'Kept what that command wrote.')}"


def test(state: RunState) -> str:
    """Run the project's tests."""
    state.events.step("revise", "Running the tests.")
    if state.task.kind == "question":
        return render.tests(state.verifier.inspect(state.version).outcome)
    return render.tests(state.test().outcome)


def _with_written(version: Version, written: Mapping[str, bytes | None]) -> Version:
    """Returns the version with a command's changes to text files, but no new ignored file."""
    ignored = GitIgnoreSpec.from_lines(version.text(".gitignore").splitlines())
    for path, data in written.items():
        if path.count("/") > limits.FOLDER_DEPTH:
            continue
        is_new = path not in version and path not in version.paths - version.deleted
        if data is None and path in version:
            version = version.without(path)
        elif data is not None and (path in version or (is_new and not ignored.match_file(path))):
            if len(data) > limits.EDITABLE_TEXT_BYTES and path not in version:
                continue
            old_encoding = version.source(path).encoding
            if source := Source.decode(path, data) or Source.decode(path, data, old_encoding):
                version = version.with_text(path, source.text)
    return version
