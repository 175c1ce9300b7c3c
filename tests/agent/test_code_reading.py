"""Definitions and syntax checks, in each language."""

import pytest

from agent.checks.syntax import syntax_problem
from agent.workspace.code.definitions import Definition, definitions


def test_a_definition_has_its_comment_and_decorators():
    text = (
        "RATE = 2  # a trailing comment\nclass Cart(Base):\n    # Adds up.\n    @cache\n"
        "    def total(\n        self,\n        tax=0,\n    ):\n        def inner(): ...\n"
    )
    assert definitions("a.py", text) == (
        Definition("RATE", "constant", range(1, 2), "RATE"),
        Definition("Cart", "class", range(2, 10), "Cart(Base)"),
        Definition("Cart.total", "function", range(3, 10), "total(self, tax=0)"),
    )


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "a.mjs",
            "export const f = x => x, N = 1\nclass A { m(a) {} n = () => 1 }",
            "f N A A.m A.n",
        ),
        ("a.cjs", "const fs = require('fs')\nexports.f = function () {}", "f"),
        ("a.js", "module.exports = { f() {}, g: () => 1, h: 2 }", "f g"),
        (
            "a.tsx",
            "interface P {}\ntype T = 1\nexport default function A() { return <b/> }",
            "P T A",
        ),
        ("a.go", "package a\nconst (\nN = 1\n)\ntype C struct{}\nfunc (c *C) T() {}\n", "N C C.T"),
        ("a.rs", "struct C;\nimpl<T> D for C<T> { fn t(&self) {} }\nconst N: u8 = 1;", "C C.t N"),
        ("A.java", "class A { int n; A() {} void m(int a) {} }", "A A.A A.m"),
        ("a.rb", "module M\n class C\n  def ok?; end\n end\nend\nN = 1\n", "M M.C M.C.ok? N"),
        ("a.c", "#define N 1\ntypedef struct { int a; } P;\nchar *f(int a) {}\n", "N P f"),
        ("a.cpp", "namespace n { class A { void m() {} }; }\nvoid A::k() {}", "A A.m A.k"),
        ("a.sh", "N=1\nf() { echo; }\n", "N f"),
        ("a.txt", "def f(): ...", ""),
    ],
)
def test_definitions_in_each_language(path, text, expected):
    assert [found.name for found in definitions(path, text)] == expected.split()


@pytest.mark.parametrize(
    ("path", "good", "bad"),
    [
        ("a.py", "x = 1\n", "x = 1\n  y = 2\n"),
        ("a.py", "x = 1\n", "x = 1\nreturn x\n"),
        ("a.py", "type X = int\n", "type X = int\ndef f(:\n"),
        ("a.js", "f(1)\n", "f(1)\ng(2))\n"),
        ("a.go", "package a", "package a\nfunc f( {}"),
        ("a.json", '{"a": 1}', '{"a": 1,\n}'),
        ("tsconfig.json", '{"a": "//", // note\n}', '{"a": 1\n"b": 2}'),
        ("a.toml", "a = 1\n", "a = 1\na = 2\n"),
        ("a.yml", "a: !Ref b\n---\nc: ${{ d }}\n", "a: 1\n b: 2\n"),
        ("a.xml", "<a/>", "<a>\n</b>"),
        ("tox.ini", "[a]\nb = %\n", "[a]\n[a]\n"),
    ],
)
def test_only_an_edit_that_breaks_the_syntax_is_a_problem(path, good, bad):
    assert syntax_problem(path, good, good + "\n") is None
    assert syntax_problem(path, good, bad).startswith("line 2: ")
    assert syntax_problem(path, "", bad)
    assert syntax_problem(path, "}{ ' \n\t<: :", bad) is None


def test_templates_pass_and_bombs_are_not_expanded():
    assert syntax_problem("a.yaml", "", "{{- if .Values.a }}\na: 1\n{{- end }}\n") is None
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    assert syntax_problem("a.yaml", "", "a0: &a0 x\n" + aliases) is None
    entities = "".join(f'<!ENTITY a{n + 1} "&a{n};&a{n};">' for n in range(60))
    assert (
        syntax_problem("a.xml", "", f'<!DOCTYPE a [<!ENTITY a0 "x">{entities}]><a>&a60;</a>')
        is None
    )
    assert syntax_problem("a.json", "", "[" * 100_000)
