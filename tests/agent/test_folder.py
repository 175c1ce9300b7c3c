"""Reading a local folder, and writing a change back to it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent import AgentError, Project, Result, apply, limits
from agent.workspace import matching
from agent.workspace.source import Source, compare
from agent.workspace.version import file_diff
from tests.agent.scripted import PRICES, RIGHT, TESTS, run, talk


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def git(folder, *arguments, stdin=None):
    subprocess.run(["git", *arguments], cwd=folder, input=stdin, check=True, capture_output=True)


def changed(project, path, text):
    version = project.version.with_text(path, text)
    return Result("passed", "", version.diff(), version.changed_texts())


@pytest.mark.parametrize(
    "place", ["repository", "plain folder", "folder that a repository ignores"]
)
def test_what_is_copied_and_what_may_be_edited(tmp_path, place):
    root = write(
        tmp_path / "project",
        {
            ".gitignore": "out/\n.env\n_version.py\n",
            ".env": "SECRET=1",
            "out/a.py": "",
            "odd-env/pyvenv.cfg": "",
            "node_modules/a.js": "",
            "pkg/.gitignore": "*.log\n",
            "pkg/a.log": "",
            "pkg/a.py": "",
            "pkg/_version.py": "",
            "pkg/logo.png": b"\x89PNG\0",
        },
    )
    (root / "link.py").symlink_to(write(tmp_path, {"outside.py": ""}) / "outside.py")
    (root / "loop").symlink_to(root)
    os.mkfifo(root / "pipe.py")
    if place != "plain folder":
        git(root if place == "repository" else write(tmp_path, {".gitignore": "project\n"}), "init")
    version = Project.from_folder(root).version
    assert version.editable == [".gitignore", "pkg/.gitignore", "pkg/a.py"]
    assert version.paths == {
        *version.editable,
        "pkg/_version.py",
        "pkg/logo.png",
        "link.py",
        "loop",
    }


def test_a_large_data_folder_is_left_out_and_a_large_project_is_refused(tmp_path, monkeypatch):
    write(
        tmp_path, {"a.py": "", **{f"{top}/{n}.{top}": "" for top in ("csv", "py") for n in "123"}}
    )
    monkeypatch.setattr(limits, "DATA_FOLDER_FILES", 2)
    project = Project.from_folder(tmp_path)
    assert project.version.paths == {"a.py", "py/1.py", "py/2.py", "py/3.py"}
    assert "Left out csv/" in project.notes[0]
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    with pytest.raises(AgentError, match="The largest part is py"):
        Project.from_folder(tmp_path)


def test_a_folder_that_is_too_deep_is_left_out_and_named(tmp_path):
    deep = Path("a/" * 600)
    for folder in [*reversed(deep.parents), deep]:
        (tmp_path / folder).mkdir(exist_ok=True)
    kept = "a/" * limits.FOLDER_DEPTH + "kept.py"
    project = Project.from_folder(write(tmp_path, {kept: "", deep / "deep.py": ""}))
    assert project.version.paths == {kept}
    assert "more than 128 folders deep in a/a/" in project.notes[0]


def test_the_nearest_environment_runs_the_tests(tmp_path, monkeypatch):
    def environment(path):
        write(tmp_path, {f"{path}/pyvenv.cfg": "", f"{path}/bin/python": ""})
        (tmp_path / path / "bin/python").chmod(0o755)
        return tmp_path / path / "bin/python"

    root = write(tmp_path, {"top/.git/HEAD": "", "top/lib/a.py": ""}) / "top/lib"
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(variable, raising=False)
    assert Project.from_folder(root).python == Path(sys.executable)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    for path in ("active", "top/.venv", "top/lib/py312", "top/lib/.venv"):
        python = environment(path)
        assert Project.from_folder(root).python == python


@pytest.mark.parametrize(
    "before",
    [
        b"a = 1\r\nb = 2\r\nc = 3\r\n",
        b"a = 1\nb = 2\r\nc = 3\r\nd = 4 \t\n\x0c\ne = 5\r\n",
        b"a = 1\rb = 2\rc = 3\r",
        b"\xef\xbb\xbfb = 2\n",
        b"a = 1\nb = 2",
        b"# coding: latin-1\nb = 2  # caf\xe9\nc = '\x85'\n",
        "a = '\u2028 🚀'\nb = 2\n".encode(),
    ],
)
def test_only_the_changed_bytes_change(tmp_path, before):
    """Whether `apply` writes them, or git does, in a folder below the top of its repository."""
    name, after = "my pkg/naïve.py", before.replace(b"b = 2", b"b = 9")
    git(tmp_path, "init")
    ours, gits = (write(tmp_path / folder, {name: before}) for folder in ("ours", "gits"))
    (ours / name).chmod(0o751)
    project = Project.from_folder(ours)
    result = changed(project, name, project.version.text(name).replace("b = 2", "b = 9"))
    assert apply(project, result) == [name]
    git(gits, "apply", stdin=result.patch)
    assert (ours / name).read_bytes() == (gits / name).read_bytes() == after
    assert (ours / name).stat().st_mode & 0o777 == 0o751
    assert list((ours / name).parent.iterdir()) == [ours / name]


texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "-- a\n", "z"]), max_size=25).map(
    "".join
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.none() | texts, texts.filter(bool))
def test_git_applies_any_diff(tmp_path_factory, before, after):
    folder = write(tmp_path_factory.mktemp("diff"), {} if before is None else {'a"b': before})
    if diff := file_diff('a"b', None if before is None else before.encode(), after.encode()):
        git(folder, "apply", stdin=diff.encode())
    assert (folder / 'a"b').read_text() == after
    assert Source.decode("a", (before or "").encode()).encode(after) == after.encode()


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.text("abcdefg", max_size=30), st.text("abcdefg", max_size=30), st.integers(1, 31))
def test_the_steps_lead_from_old_to_new_however_they_are_cut(old, new, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "PIECE", piece)
        steps = compare(list(old), list(new))
    assert "".join(old[start:end] for _, start, end, _, _ in steps) == old
    assert "".join(new[first:last] for *_, first, last in steps) == new
    assert all(old[a:b] == new[c:d] for tag, a, b, c, d in steps if tag == "equal")


def test_an_addition_is_not_split_at_lines_that_it_shares_with_the_old_text():
    steps = compare(list("1a_b2"), list("3ax_y_b4"))
    assert [step for step in steps if step[0] == "insert"] == [("insert", 2, 2, 2, 5)]


@pytest.mark.parametrize("kinds", [10_000, 50])
def test_a_long_crlf_file_is_compared_in_pieces_and_only_its_changes_show(monkeypatch, kinds):
    """The work is the number of pairs of lines that are searched, which pieces keep linear."""
    search, pairs = matching._search, []
    monkeypatch.setattr(matching, "PIECE", 500)
    monkeypatch.setattr(
        matching, "_search", lambda a, b: pairs.append(len(a) * len(b)) or search(a, b)
    )
    old = [f"x = {number % kinds}" for number in range(10_000)]
    new = [f"{line}  # new" if number % 20 == 7 else line for number, line in enumerate(old)]
    before, after = ("\r\n".join(lines).encode() for lines in (old, new))
    assert Source.decode("a.py", before).encode("\n".join(new)) == after
    assert 0 < sum(pairs) <= 2 * 500 * len(old)
    assert file_diff("a.py", before, after).count("\n-") == 500


def test_nothing_is_written_over_a_file_that_changed(tmp_path):
    project = Project.from_folder(write(tmp_path, {"a.py": "a = 1\n", "b.py": "b = 1\n"}))
    result = Result("passed", "", changes={"a.py": "a = 2\n", "b.py": "b = 2\n", "c/d.py": "d\n"})
    for meanwhile, undo in (("b.py", "b = 1\n"), ("c/d.py", None)):
        write(tmp_path, {meanwhile: "mine\n"})
        with pytest.raises(AgentError, match=f"{meanwhile} changed while"):
            apply(project, result)
        assert (tmp_path / "a.py").read_text() == "a = 1\n"
        write(tmp_path, {meanwhile: undo}) if undo else (tmp_path / meanwhile).unlink()
    assert apply(project, result) == ["a.py", "b.py", "c/d.py"]


def test_nothing_is_written_through_a_link(tmp_path):
    root = write(tmp_path, {"project/a.py": "", "outside/keep": ""}) / "project"
    (root / "pkg").symlink_to(tmp_path / "outside")
    with pytest.raises(AgentError, match="symbolic link"):
        apply(Project.from_folder(root), Result("passed", "", changes={"pkg/b.py": "b\n"}))


def test_a_src_layout_with_unittest_tests_and_windows_line_endings(tmp_path):
    files = {
        "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['src']\n",
        "src/prices.py": PRICES.replace("\n", "\r\n"),
        "tests/test_prices.py": "import unittest\nfrom prices import net\n"
        "class T(unittest.TestCase):\n    def test_net(self): self.assertEqual(net(3, 4), 12)\n",
        "tests/test_network.py": "def test_needs_a_server(): assert False\n",
    }
    project = Project.from_folder(write(tmp_path, files), tests=["./tests/test_prices.py"])
    result = run(project, RIGHT).result
    source = tmp_path / "src/prices.py"
    assert (result.status, source.read_bytes()) == ("passed", files["src/prices.py"].encode())
    apply(project, result)
    assert source.read_bytes() == files["src/prices.py"].replace("e + c", "e * c").encode()


def test_a_text_in_an_old_code_page_is_edited_and_keeps_its_other_bytes(tmp_path):
    old = "Книги выдаются читателям библиотеки.\r\nСрок выдачи: 21 день.\r\n".encode("cp1251")
    project = Project.from_folder(write(tmp_path, {"NOTES.txt": old}))
    call = "replace", {"path": "NOTES.txt", "old": "21 день", "new": "14 дней"}
    apply(project, talk(project, "Make it 14 days", call).result)
    assert (tmp_path / "NOTES.txt").read_bytes() == old[:-10] + "14 дней.\r\n".encode("cp1251")


def test_a_reply_that_the_files_encoding_cannot_hold_is_rejected(tmp_path):
    write(tmp_path, {"prices.py": "# coding: ascii\n" + PRICES, "test_prices.py": TESTS})
    done = run(Project.from_folder(tmp_path), RIGHT.replace("count\n", "count  # ×\n"))
    assert "a character that ascii lacks" in done.said("edit")
