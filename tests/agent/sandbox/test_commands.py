"""Shell lines in the copy, the files that they write, and changes that delete."""

import pytest

from agent.sandbox import Ending, Sandbox, SandboxError, limits

FILES = {"a.txt": b"a\n", "pkg/only.txt": b"b\n", "keep/c.txt": b"c\n"}


@pytest.fixture(scope="module")
def project(python, isolation):
    with Sandbox(FILES, python=python, isolation=isolation) as sandbox:
        yield sandbox


def test_a_command_reports_its_status_its_output_and_what_it_wrote(project):
    line = "cat new; echo z > a.txt; rm new pkg/only.txt; touch keep/c.txt; echo d > keep/d; exit 3"
    report = project.run_command(line, {"new": b"given\n", "same": b"x"})
    assert (report.ending, report.exit_code, report.output) == (Ending.FINISHED, 3, "given\n")
    assert report.written == {"a.txt": b"z\n", "new": None, "pkg/only.txt": None, "keep/d": b"d\n"}
    after = project.run_command("cat a.txt pkg/only.txt; ls keep; yes | head -1")
    assert (after.output, after.written) == ("a\nb\nc.txt\ny\n", {})


def test_links_caches_and_dependencies_are_not_among_the_written_files(project):
    line = """
        for folder in .git node_modules __pycache__ env; do mkdir $folder; touch $folder/f; done
        touch env/pyvenv.cfg; mkfifo pipe; ln -s $HOME/own link; ln -s $HOME folder
        echo own > $HOME/own; ln -s $HOME/own $HOTLOOP_REPORT
        mkdir locked; echo x > locked/f; chmod 0 locked/f locked
    """
    report = project.run_command(line)
    assert (report.written, report.runner_report) == ({"locked/f": b"x\n"}, "")


def test_what_was_written_is_bounded(project, monkeypatch):
    monkeypatch.setattr(limits, "WRITTEN_BYTES", 4)
    report = project.run_command("echo too long > a.txt; echo ok > b.txt")
    assert (report.written, report.written_complete) == ({"b.txt": b"ok\n"}, False)


def test_none_deletes_a_file_and_the_folders_that_this_empties(project):
    changes = {"pkg/only.txt": None, "absent": None, "a.txt": None, "a.txt/inner": b""}
    report = project.run_command("find . | sort", changes)
    assert report.output.split() == [".", "./a.txt", "./a.txt/inner", "./keep", "./keep/c.txt"]
    assert report.written == {}
    assert project.run_command("cat pkg", {"pkg/only.txt": None, "pkg": b"p"}).output == "p"
    with pytest.raises(SandboxError, match="both a file"):
        project.run_command("true", {"pkg": b""})


def test_a_command_that_takes_too_long_is_ended(project):
    report = project.run_command("echo begun; sleep 60", timeout=0.2)
    assert (report.ending, report.exit_code) == (Ending.TIMED_OUT, None)
