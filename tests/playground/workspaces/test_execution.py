"""Running a workspace's code, and the examples as they start."""

import shutil

import pytest

from playground.workspaces.examples import examples
from playground.workspaces.execution import GoOutput
from tests.playground.projects import BROKEN, PASSING


def test_each_run_sees_the_files_as_they_are_now(visitor):
    workspace = visitor.workspace(BROKEN)
    assert visitor.execute(workspace)[1]["counts"] == {"failed": 1}

    visitor.write(workspace, "calc.py", PASSING["calc.py"])
    assert visitor.execute(workspace)[1]["counts"] == {"passed": 1}

    visitor.call("DELETE", f"{workspace}/files", {"path": "calc.py"})
    assert visitor.execute(workspace)[1]["counts"] == {"error": 1}


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"script": "missing.py"}, "has no file"),
        ({"script": "calc.py", "arguments": "'open"}, "No closing quotation"),
        ({"script": "notes.txt"}, "Run takes .c, "),
        ({"script": 1}, "script:"),
    ],
)
def test_a_bad_job_is_told_why(visitor, job, words):
    workspace = visitor.workspace(PASSING | {"notes.txt": ""})
    assert words in visitor.execute(workspace, **job)[1]["message"]


def needing(program, *values):
    missing = pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")
    return pytest.param(*values, marks=missing, id=program)


NODE = "console.log(process.argv[2], require('fs').readFileSync(0, 'utf8')); process.exit(3)"
C = """#include <stdio.h>
int main(int count, char **words) {
    char line[9];
    printf("%s %s\\n", words[1], fgets(line, 9, stdin));
    return 3;
}
"""
RUST = """fn main() {
    let line = std::io::stdin().lines().next().unwrap().unwrap();
    println!("{} {line}", std::env::args().nth(1).unwrap());
    std::process::exit(3);
}
"""
JAVA = {
    "src/shop/Main.java": """package shop;
class Main {
    public static void main(String[] words) {
        java.util.UUID.randomUUID();  // which reads the JDK's settings
        System.out.println(words[0] + " " + new java.util.Scanner(System.in).nextLine());
        System.exit(Status.ODD);
    }
}
""",
    "src/shop/Status.java": "package shop;\nclass Status { static int ODD = 3; }\n",
}
CRATE = '[package]\nname = "laps"\nversion = "0.1.0"\nedition = "2021"\n'


@pytest.mark.parametrize(
    ("path", "files"),
    [
        needing("node", "-it's here.js", {"-it's here.js": NODE}),
        needing("bash", "a.sh", {"a.sh": 'echo "$1" "$(cat)$(ls -A | grep input)"; exit 3'}),
        needing("ruby", "a.rb", {"a.rb": 'puts "#{ARGV[0]} #{$stdin.read}"; exit 3'}),
        needing("javac", "src/shop/Main.java", JAVA),
        needing("cc", "a.c", {"a.c": C}),
        needing("rustc", "a b.rs", {"a b.rs": RUST}),
        needing("cargo", "src/main.rs", {"src/main.rs": RUST, "Cargo.toml": CRATE}),
    ],
)
def test_a_program_in_another_language_gets_its_arguments_and_input(visitor, path, files):
    workspace = visitor.workspace(PASSING)
    visitor.execute(workspace, script="calc.py")  # which leaves a sandbox with no toolchain
    for name, text in files.items():
        visitor.call("POST", f"{workspace}/files", {"path": name, "text": text})

    output, ending = visitor.execute(workspace, script=path, arguments="'$a b'", input="é")

    assert (output, ending["exit_code"]) == ("$a b é\n", 3)


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
def test_a_crates_tests_are_run_by_cargo(visitor):
    tests = "#[test]\nfn good() {}\n#[test]\nfn bad() {\n    assert_eq!(1, 2);\n}\n"
    output, ending = visitor.execute(visitor.workspace({"Cargo.toml": CRATE, "src/lib.rs": tests}))

    assert "test bad ... FAILED" in output
    assert ending["counts"] == {"passed": 1, "failed": 1}
    assert [(f["path"], f["line"]) for f in ending["failures"][0]["frames"]] == [("src/lib.rs", 5)]


def test_a_project_with_no_known_tests_is_told_what_would_do(visitor):
    _, ending = visitor.execute(visitor.workspace({"a_test.rb": ""}))
    assert "a test command in package.json or a Makefile" in ending["message"]


def test_gos_events_are_shown_as_the_text_that_they_carry():
    events = 'go: a note\n{"Action":"run"}\n{"Action":"output","Output":"--- FAIL: TestA\\n"}\n'
    shown = []
    output = GoOutput(shown.append)
    for character in events:
        output(character)
    assert shown == ["go: a note\n", "--- FAIL: TestA\n"]


def test_the_agent_takes_a_workspace_with_files_that_are_not_utf8(visitor):
    workspace = visitor.workspace(PASSING | {"logo.png": b"\xff\0", "notes.txt": b"caf\xe9"})
    with visitor.socket() as client:
        ending = client.ask({"type": "run", "workspace": workspace})[-1]
    assert ending["status"] == "already_passing"


@pytest.mark.parametrize("name", examples())
def test_an_example_has_failing_tests_or_a_task(visitor, name):
    _, ending = visitor.execute(visitor.call("POST", "", {"example": name})["id"])
    assert ending["counts"].keys() <= {"passed", "failed"}
    assert ending["counts"]
    assert examples()[name].task or not ending["passed"]
