"""Runs projects' tests in the shell and in the sandbox, and compares each test's result.

    python -m benchmarks real_projects FOLDER 'FOLDER=TEST COMMAND' ...

Each folder is a checkout with its dependencies installed. Its tests also run outside the sandbox,
so name only projects that you trust. The shell's results are read from what each tool prints for
people, by other code than the runners'.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

from agent import Project
from agent.sandbox import best_isolation

VERDICTS = {
    "passed": ("PASSED", "ok", "PASS", "✓", "✔"),
    "failed": ("FAILED", "FAIL", "ERROR", "error", "✕", "×", "✖"),
    "skipped": ("SKIPPED", "SKIP", "ignored", "○ skipped", "↓", "-"),
    "xfailed": ("XFAIL",),
    "xpassed": ("XPASS",),
}
VERDICT = {word: verdict for verdict, words in VERDICTS.items() for word in words}
# For each runner: what makes it list its tests, and the form of a line in that list.
LISTS = {
    "Pytest": (" -v", r"^\S+?::(?P<name>.+?) (?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b"),
    "Unittest": (
        " -v 2",
        r"(?s)^(?P<name>test\w*) \([\w.]+\).*? \.\.\. .*?(?P<word>(ok|FAIL|ERROR)$|skipped(?= '))",
    ),
    "Go": (" -v -count=1", r"^ *--- (?P<word>PASS|FAIL|SKIP): (?P<name>\S+)"),
    "Cargo": (
        " --no-fail-fast",
        r"^test (?P<name>.+?)(?: - should panic)? \.\.\. (?P<word>ok|FAILED|ignored)",
    ),
    "JavaScript": (
        "",
        r"^ *(?P<word>[✓✔✕×✖↓]|○ skipped) (?P<name>.+?)(?: \(?[\d.]+ ?ms\)?)?$",
    ),
}


def leaf(name):
    """Returns the last part of a test's name, which every tool prints alike."""
    name = re.sub(r"^\S+ - (.*?) ?\(line \d+\)$", lambda m: f"{m[1] or 'crate'} (doctest)", name)
    return re.sub(r"\[\d+\]$", "", re.split(r"::|/| > ", name)[-1]).strip()


def in_shell(project):
    """Returns a count of each name and verdict, and whether the command succeeded."""
    more, pattern = LISTS.get(type(project.runner).__name__, ("", None))
    path = f"{project.python.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        project.runner.name + more,
        shell=True,
        cwd=project.root,
        env={**os.environ, "PATH": path, "NO_COLOR": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    passed = done.returncode == 0
    if pattern is None:
        return Counter([(leaf(project.runner.name), "passed" if passed else "failed")]), passed
    lines = re.finditer(pattern, from_tap(done.stdout), re.MULTILINE)
    return Counter((leaf(m["name"]), VERDICT.get(m["word"], m["word"])) for m in lines), passed


def from_tap(output):
    """Rewrites the lines of node:test, which prints TAP into a pipe, in the form of Jest's."""

    def line(found):
        mark = "○ skipped" if found[3] else "✕" if found[1] else "✓"
        return "" if "type: 'suite'" in found[4] else f"{mark} {found[2]}"

    return re.sub(r"(?m)^ *(not )?ok \d+ - (.*?)( # SKIP.*)?\n((?s:.*?))^ *\.\.\.$", line, output)


def compare(argument, isolation):
    """Prints a row of the table, and returns whether the two agree."""
    folder, _, command = argument.partition("=")
    project = replace(Project.from_folder(folder, test_command=command), isolation=isolation)
    seconds = []
    with project.open_sandbox() as sandbox:
        for _ in range(2):
            report = project.runner.run(sandbox, {}, timeout=600)
            seconds.append(report.seconds)
    ours = Counter(
        (leaf(test), VERDICT.get(result.outcome, str(result.outcome)))
        for test, result in report.results.items()
    )
    started = time.monotonic()
    theirs, passed = in_shell(project)
    seconds.append(time.monotonic() - started)
    same = bool(ours) and (ours, report.passed) == (theirs, passed)
    counts = Counter(verdict for _, verdict in ours.elements())
    cells = [
        project.root.name,
        f"`{project.runner.name}`",
        ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()),
        "yes" if same else "NO",
        *(f"{value:.1f} s" for value in seconds),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    if not same:
        print("Only in the sandbox:", list(ours - theirs)[:10], file=sys.stderr)
        print("Only in the shell:", list(theirs - ours)[:10], file=sys.stderr)
        for failure in [item.failure for item in (*report.failures, *report.collection_errors)][:5]:
            print(failure.message, project.sandbox_cause(report, failure), file=sys.stderr)
    return same


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("projects", nargs="+", metavar="FOLDER[=COMMAND]")
    parser.add_argument("--without-bubblewrap", action="store_true")
    options = parser.parse_args()
    isolation = best_isolation()
    if options.without_bubblewrap:
        isolation = replace(isolation, namespaces=False)
    print(f"{isolation}\n\n| Project | Runner | Tests | The same | First run | Second | Shell |")
    print("|---" * 7 + "|")
    agreed = [compare(argument, isolation) for argument in options.projects]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
