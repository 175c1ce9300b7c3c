"""Writes the projects of these tests, and looks for what a run left behind."""

import textwrap
import time
from contextlib import suppress
from pathlib import Path


def files(**sources):
    """`test_a="…"` becomes test_a.py."""
    return encoded({f"{name}.py": source for name, source in sources.items()})


def encoded(sources):
    return {path: textwrap.dedent(text).lstrip("\n").encode() for path, text in sources.items()}


def write(folder, sources):
    for path, content in encoded(sources).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return list(sources)


def run(sandbox, source, *arguments, **options):
    return sandbox.run_script("script.py", files(script=source), arguments=arguments, **options)


def outcomes(report):
    return {test.partition("::")[2]: result.outcome for test, result in report.results.items()}


def processes_with(marker):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in file.read_bytes():
                found.append(int(file.parent.name))
    return found


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
