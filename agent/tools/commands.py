"""The tools that run code in the sandbox: `run` and `test`."""

from collections.abc import Mapping

from pathspec import GitIgnoreSpec

from agent import limits
from agent.errors import AgentError
from agent.tools import showing
from agent.tools.work import Work
from agent.workspace.source import Source
from agent.workspace.version import Version


def run(work: Work, command: str) -> str:
    """Run a shell command in the project, without a network."""
    if not command.strip() or "\0" in command:
        raise AgentError("The command is empty, or has a NUL character.")
    report = work.judge.command(command, work.version)
    ending = report.reason or f"Exit status {report.exit_code}."
    lines = report.output.splitlines()[-limits.FAILURES_LISTED :]
    details = [line[: limits.FAILURE_CHARACTERS] for line in lines]
    work.journal.step("run", f"Ran `{command}`. {ending}", details, ok=report.exit_code == 0)
    result = f"{ending}\n{showing.clip(report.output)}"
    before, after = work.version, _with_written(work.version, report.written)
    if not after.differences(before):
        return result
    if problem := work.problem(after):
        return f"{result}\nWhat it wrote was thrown away. {problem}"
    work.change(after)
    work.finish_steps("edit", *after.differences(before))
    return f"{result}\n{showing.after_change(work, before, 'Kept what that command wrote.')}"


def test(work: Work) -> str:
    """Run the project's tests."""
    work.journal.step("revise", "Running the tests.")
    if work.task.kind == "question":
        return showing.tests(work.judge.inspect(work.version).outcome)
    return showing.tests(work.test().outcome)


def _with_written(version: Version, written: Mapping[str, bytes | None]) -> Version:
    """Takes what a command did to text files, apart from new ones that git would ignore."""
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
