"""Every run starts from the project's files and its own changes, and nothing else."""

import time

import pytest

from agent.sandbox import Sandbox
from tests.agent.sandbox.projects import encoded, eventually, files, run, write

DESCRIBE = """
    import os
    for top in (".", os.environ["HOME"], os.environ["TMPDIR"]):
        for folder, _, names in sorted(os.walk(top)):
            print(folder, os.stat(folder).st_mode)
            for path in sorted(os.path.join(folder, name) for name in names):
                print(path, os.lstat(path).st_mode, os.stat(path).st_mtime > 0, open(path).read())
"""
MESSES = {
    "new files": "[open(d + '/new', 'w') for d in ('pkg', os.getenv('HOME'), os.getenv('TMPDIR'))]",
    "a write that keeps size and times": (
        "f = open('pkg/a.py', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0]; m[:1] = b'Y'"
    ),
    "times": "os.utime('pkg/a.py', (0, 0))",
    "modes": "os.chmod('pkg/a.py', 0); os.chmod('pkg', 0); os.chmod('.', 0)",
    "the whole copy removed": "shutil.rmtree(os.getcwd())",
    "a folder swapped for a link": "shutil.rmtree('pkg'); os.symlink('/usr', 'pkg')",
    "a file swapped for a pipe": "os.unlink('pkg/a.py'); os.mkfifo('pkg/a.py')",
    "very deep folders": "for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)",
}


@pytest.fixture(scope="module")
def project(python, isolation):
    with Sandbox(encoded({"pkg/a.py": "X = 1"}), python=python, isolation=isolation) as sandbox:
        yield sandbox


@pytest.mark.parametrize("name", MESSES)
def test_a_mess_does_not_reach_the_next_run(project, name):
    before = run(project, DESCRIBE).output
    assert "X = 1" in before
    assert run(project, f"import mmap, os, shutil\n{MESSES[name]}").output == ""
    assert run(project, DESCRIBE).output == before


def test_changes_of_one_size_in_quick_succession_are_each_seen_and_then_forgotten(project):
    tests = files(test_a="from pkg.a import X\ndef test_it(): assert X == 0")
    for value in (2, 3, None):
        changes = encoded({"pkg/a.py": f"X = {value}"}) if value else {}
        report = project.run_tests(tests | changes)
        assert report.failures[0].failure.message == f"assert {value or 1} == 0"
    assert project.run_tests().collected == ()


def test_unchanged_files_stop_being_compiled_and_changed_ones_never_do(python):
    spy = """
        import os, sys
        def on_event(event, arguments):
            if event == "compile" and str(arguments[1]).endswith(("calc.py", "test_a.py")):
                print("compiled", os.path.basename(arguments[1]))
        sys.addaudithook(on_event)
    """
    sources = files(
        conftest=spy, calc="X = 1", test_a="import calc\ndef test_it(): assert not calc.X"
    )
    with Sandbox(sources | {"pytest.ini": b"[pytest]\naddopts = -s"}, python=python) as sandbox:
        assert "compiled test_a.py" in sandbox.run_tests().output
        assert eventually(lambda: time.sleep(0.1) or "compiled" not in sandbox.run_tests().output)
        assert sandbox.run_tests().failures[0].failure.message.startswith("assert not 1\n")
        assert sandbox.run_tests(files(calc="X = 0")).passed
        assert sandbox.run_tests(files(test_a="def test_it(): pass")).passed


def test_a_folder_is_copied_as_listed_with_its_modes_and_links(python, tmp_path):
    root = tmp_path / "my project"
    paths = write(root, {"tool": "#!/bin/sh\necho ran", "data/é.txt": "data"})
    write(tmp_path, {"my project/.env": "unlisted", "secret": "outside"})
    (root / "tool").chmod(0o755)
    links = {"relative": "data", "absolute": root / "data/é.txt", "leaving": tmp_path / "secret"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    source = """
        import os
        os.system("./tool; cat relative/é.txt absolute leaving .env 2>/dev/null")
        open("tool", "w").write("changed")
    """
    with Sandbox.from_folder(root, [*paths, *links, "deleted.py"], python=python) as sandbox:
        (root / "data/é.txt").write_text("edited since")
        assert run(sandbox, source).output == "ran\ndatadata"
    assert (root / "tool").read_text().endswith("ran")
