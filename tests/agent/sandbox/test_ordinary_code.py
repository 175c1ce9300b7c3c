"""What honest programs do must still work behind the walls, in each mode."""

import sys

import pytest

from agent.sandbox import Sandbox
from agent.sandbox.forkserver.landlock import GUARDS_UNIX_SOCKETS
from tests.agent.sandbox.projects import encoded, files, run

PROGRAMS = {
    "asyncio": """
        import asyncio
        async def main():
            child = await asyncio.create_subprocess_exec("true")
            assert await child.wait() == 0
            assert await asyncio.to_thread(abs, -1) == 1
        asyncio.run(main())
    """,
    "copies, modes and times": """
        import os, pathlib, shutil, subprocess, tempfile
        folder = pathlib.Path(tempfile.mkdtemp())
        (folder / "a").write_text("#!/bin/sh\\nexit 7")
        (folder / "a").chmod(0o750)
        os.utime(folder / "a", (1000, 2000))
        shutil.copytree(folder, "copy")
        assert (os.stat("copy/a").st_mode & 0o777, os.stat("copy/a").st_mtime) == (0o750, 2000)
        assert subprocess.run("copy/a").returncode == 7
        pathlib.Path("copy/a").touch()
        assert os.stat("copy/a").st_mtime > 2000
        shutil.move("copy/a", pathlib.Path.home())
    """,
    "signals to its own children": """
        import os, signal, subprocess
        first = subprocess.Popen(["sleep", "60"])
        second = subprocess.Popen(["sleep", "60"], start_new_session=True)
        first.terminate()
        os.killpg(second.pid, signal.SIGKILL)
        assert (first.wait(), second.wait()) == (-signal.SIGTERM, -signal.SIGKILL)
    """,
    "multiprocessing": """
        import multiprocessing
        from multiprocessing.shared_memory import SharedMemory
        def count(value):
            for _ in range(500):
                with value.get_lock():
                    value.value += 1
        if __name__ == "__main__":
            for context in map(multiprocessing.get_context, ("fork", "spawn")):
                with context.Pool(2) as pool:
                    assert pool.map(abs, [-1, -2]) == [1, 2]
                value = context.Value("i")
                workers = [context.Process(target=count, args=(value,)) for _ in range(2)]
                [worker.start() for worker in workers], [worker.join() for worker in workers]
                assert value.value == 1000
            memory = SharedMemory(create=True, size=10)
            memory.close(), memory.unlink()
    """,
    "the standard library's own libraries and devices": """
        import getpass, mimetypes, sqlite3, ssl, uuid, zlib
        sqlite3.connect("data.db").execute("create table t (a)")
        ssl.create_default_context(), uuid.uuid4(), getpass.getuser(), mimetypes.guess_type("a.txt")
        open("/dev/null", "w").write("x"), open("/dev/stdout", "w").write("")
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_works(walled, name):
    report = run(walled, PROGRAMS[name])
    assert (report.output, report.exit_code) == ("", 0)


def test_a_test_can_use_temporary_folders_pools_and_other_pythons(walled):
    source = """
        import concurrent.futures, subprocess, sys
        def test_it(tmp_path):
            subprocess.run([sys.executable, "-c", "import beside"], cwd=tmp_path, check=True)
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                assert pool.submit(abs, -1).result() == 1
    """
    report = walled.run_tests(files(test_a=source, beside=""))
    assert report.passed, report.output


def test_unix_sockets_of_its_own_work_where_the_kernel_can_tell_them_apart(walled):
    source = """
        import multiprocessing
        with multiprocessing.get_context("fork").Manager() as manager:
            print(manager.list([1]))
    """
    possible = walled.isolation.namespaces or walled.isolation.landlock >= GUARDS_UNIX_SOCKETS
    assert (run(walled, source).output == "[1]\n") == possible


def test_namespaces_give_it_a_loopback_of_its_own(walled):
    source = """
        import socket
        server = socket.create_server(("localhost", 0))
        socket.create_connection(server.getsockname())
    """
    assert (run(walled, source).exit_code == 0) == walled.isolation.namespaces


def test_a_script_gets_arguments_and_input_and_its_errors_name_project_paths(walled):
    source = "import sys\nprint(sys.argv[1:], input())\nraise KeyError('naïve')"
    changes = encoded({"tools/-main.py": source})
    report = walled.run_script("tools/-main.py", changes, arguments=["a b"], stdin="漢\n".encode())
    assert report.output.startswith("['a b'] 漢\nTraceback")
    assert 'File "tools/-main.py", line 3' in report.output
    assert report.output.endswith("KeyError: 'naïve'\n")
    assert report.exit_code == 1


def test_our_own_interpreter_works_wherever_it_is_installed(isolation):
    """Under a home that only its owner may enter, say."""
    source = f"import sys, pytest, wave; assert sys.prefix == {sys.prefix!r}"
    with Sandbox({}, isolation=isolation) as sandbox:
        report = run(sandbox, source)
    assert (report.output, report.exit_code) == ("", 0)
