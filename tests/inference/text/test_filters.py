"""Where a completion ends. In each file, ‸ is the cursor."""

import time
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.inference.text.completing import CURSOR, prepare, sent, tail


@pytest.fixture(params=["fill-in-the-middle", "prefix only"])
def complete(request, coder, coder_tokenizer, smollm, smollm_tokenizer):
    """The two tokenizers also cut the reply into different pieces."""
    marks = request.param == "fill-in-the-middle"
    processor, tokenizer = (coder, coder_tokenizer) if marks else (smollm, smollm_tokenizer)

    def complete(file, written, **options):
        return sent(tokenizer, prepare(processor, *file.split(CURSOR), **options), written)

    return complete


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize(
    ("file", "written", "expected"),
    [
        ("total = sum(‸)\n", "xs)\nprint(total)", "xs"),
        ("total = sum(‸)\n", "len(x) for x in xs) / n", "len(x) for x in xs"),
        ("total = sum(‸) / 2\n", "\n    xs\n)\n", "\n    xs\n"),
        ("f(‸, b)\n", "g(a, b), b)", "g(a, b)"),
        ("f(‸, b)\n", "a)", "a"),
        ("f([‸])\n", "1, (2)], 3)", "1, (2)"),
        ("print(‸)", '":)", x)', '":)", x'),
        ("print(‸)", '"(", x)', '"(", x'),
        ('print("‸")', 'hi")\n', "hi"),
        ('print("‸")', 'a) \\"b\\"", x)', 'a) \\"b\\"'),
        ('print("a‸)', 'b")', 'b"'),
        ("f(‸)  # don't", "a)", "a"),
        ("f(\n    a, ‸\n)", "b)\n", "b"),
        ("f(\n    g(‸\n)", "a))\n", "a)"),
        ("f(\n    a,\n    ‸\n)", ")\n", ""),
        ("{\n  {\n    a();\n  ‸\n}", "}\n}", "}"),
        ('"""Gives (‸) pairs.', "a, b) pairs.\nMore", "a, b"),
        ("f(() => {\n  a‸\n})", "()\n}, 5)", "()"),
        ("void f() {‸}", "\n    a();\n}\n", "\n    a();\n"),
        ("void f() {‸\n}\n", "\n  if (a) {\n  }\n}\nint b;", "\n  if (a) {\n  }"),
        ("if ‸:\n    pass", "xs[1:]:\n    go()", "xs[1:]"),
        ("x =‸  # why\n", " 1\ny = 2", " 1"),
        ("x = ‸b\n", "abs(bb) + b\n", "abs(bb) + "),
        ("pri‸nt(x)\n", "nt(y)\n", ""),
        ("x = ma‸(a, b)\n", "x(c)\n", "x"),
        ("    a =‸\n    return a\n", " 1\n    return a", " 1"),
        ("    a =‸\n\n\ndef g():\n", " 1\n\n\ndef g():\n    pass", " 1"),
        ("    ‸\n    return a\n", "return a\n", ""),
        ("    ret‸\n    return a\n", "urn ab", "urn ab"),
        ("a = 1\n‸print(b)\n", "b = 2\nprint(b)\nc = 3", "b = 2\n"),
        ("a = 1\n‸print(b)\n", "print(b)\nc = 3", ""),
        ("if a:\n    ‸print(b)\n", "b = 2\n    print(b)\n", "b = 2\n    "),
    ],
)
def test_the_suffix_is_never_repeated(complete, file, written, expected, open_ended):
    assert complete(file, written, open_ended=open_ended) == expected


@pytest.mark.parametrize(
    ("path", "file", "kept", "cut"),
    [
        ("a.rs", "fn f<'a>(x: &'a str, ‸) {", "y: &'a str", ") -> u8 {"),
        ("a.rs", "fn f<'a>(x: &'a‸) {", " str", ") -> u8 {"),
        ("a.rs", "fn f(x: &'‸) {", "a", ") -> u8 {"),
        ("a.rs", "fn f<'a>(‸, y: &'a str) {", "x: (u8, &'a u8)", ") -> u8 {"),
        ("a.rs", "s.split(‸);", "['(', '\"', '\\'']", ").next()"),
        ("a.rs", "s.split('‸', 1);", ")", "')"),
        ("a.rs", "f(‸);", 'r#"a") \\"#', ").g()"),
        ("a.rs", 'let s = r#"\n"a"\n"#; f(‸);', "g()", ").h()"),
        ("a.rs", 'f(r#"\n" ‸"#);', 'b") c', '"#, 1)'),
        ("", "fn f<'a, 'b>(x: &'a str, ‸) {", "y: &'b str", ") -> u8 {"),
        ("", "f(\n    a,  # one ‸\n)", "of two :)", "\n)"),
        ("", "f(‸);", "g(a // 2)", ") + 1"),
        ("a.py", "f(\n    ‸\n)", "a,  # (see b", "\n)\ng()"),
        ("a.py", "f(\n    a,  # ( ‸\n)", "b", "\n)"),
        ("a.py", "xs = [\n    a,  # in (0, ‸\n]", "1]", "\n]"),
        ("a.py", "f(‸)  # ]", "a // 2", ") + 1"),
        ("a.py", "x = ‸  # a)", "b)", "\n"),
        ("a.py", "# It's (‸) long.", "f(x) m", ") wide."),
        ("a.py", "print(f'{‸}!')", "d[a]", "} and"),
        ("a.py", 'print("a (‸)")', "f(x)", ') b")'),
        ("a.py", "f(‸, b)", '"""a") b"""', ")"),
        ("a.py", '"""‸"""  # noqa', 'Says "hi" twice.', '"""\nx = 1'),
        ("a.py", 'f("""\n    It\'s ‸\n)""")', "a) b", '\n)""")'),
        ("a.py", '# """\nf(‸) + 1', '")"', ") - 1"),
        ("a.js", "s.replace(‸);", "/[(/']\\)/g, ''", ").trim()"),
        ("a.js", "f(‸);", "g(a / b) / c", ") / d"),
        ("a.js", "f(‸);", "a /* ( */", ").g()"),
        ("a.js", "f(/* ‸ */ a);", "b) c ", "*/ b)"),
        ("a.js", "/*\n * Don't (\n */ f(‸);", "')'", ").g()"),
        ("a.js", "f(`\n  it's ${‸}\n`);", "g({})", "} b"),
        ("a.js", "f(() => {\n  ‸\n});", "// } ends it\n  g();", "\n}, 5);"),
        ("a.jsx", "<p>Don't <b/> {‸}</p>", "f('}')", "} b"),
        ("a.go", "f(‸)", "`\\`, ')'", ").g()"),
        ("a.cpp", "f(‸);", "1'000, ')', R\"x(\")x\"", ") + 1;"),
        ("a.c", "f(‸); // :)", "a /* ) */", ") + 1;"),
        ("a.cs", "F(‸);", "@\"a\\\", ')'", ").G();"),
        ("a.java", "f(‸);", '\'"\', ")"', ").g();"),
        ("a.sh", "echo $(‸) b", "f $# '\\' ${#a}", ") c"),
        ("a.rb", "f(‸)", "a =~ /\\(/", ").g"),
        ("a.css", "a { ‸ }", "color: #fff; b: url(http://c);", "}"),
        ("a.sql", "f(‸);", "'it''s \\'", ") AS a"),
        ("a.lua", "f(‸)", "#a --[[ ) ]]", ").b"),
        ("a.hs", "f (‸) b", "foldl' g x'", ") c"),
        ("a.clj", "(f ‸)", "'(a) \\( 'b", ") (g)"),
    ],
)
def test_brackets_are_counted_in_the_files_language(
    smollm, smollm_tokenizer, path, file, kept, cut
):
    prepared = prepare(smollm, *file.split(CURSOR), path, open_ended=True)
    assert sent(smollm_tokenizer, prepared, kept + cut).rstrip("\n") == kept


@pytest.mark.parametrize(
    ("file", "written", "expected"),
    [
        ("a =‸", " 1\nb = 2\n", " 1"),
        ("def f():\n    a = 1\n    ‸", "b = 2\n    c = 3", "b = 2"),
        ("def f():\n    ‸\n    return a", "a = 1\n    b = 2", "a = 1"),
        ("if ‸\n    go()", "a:\n    stop()", "a:"),
        ("def f():‸\n    return a", "\n    a = 1\n    b = 2", "\n    a = 1"),
        ("a = 1‸", "\nb = 2\nc = 3", "\nb = 2"),
        ("a = 1\n‸", "\n\nb = 2\nc = 3", "\n\nb = 2"),
        ("def f():\n    return 1‸", "\n\n\ndef g():", ""),
        ("# Sorts ‸", "by age\nxs.sort()", "by age"),
        ("x = [\n    1,\n    ‸\n]", "2,\n    3,\n]", "2,"),
        ('def f():\n    """Adds.\n\n    It ‸\n    """', "is slow.\n    Very.", "is slow."),
        ("if a:\n    b = 1\n‸    go()\n", "    c = 2\n    d = 3\n", "    c = 2\n"),
        ("if a:\n‸        go()\n", "    if b:\n        stop()\n", "    if b:\n"),
        ("if a:\n    ‸go()\n", "b = 2\n    c = 3\n", "b = 2\n    "),
        ("if a:\n    ‸go()\n", "b = ", "b = "),
        ("a =‸", " 1\nend = 2", " 1"),
        ("a =‸", " 1\nelsewhere()", " 1"),
        ("a =‸\n", " 1\n\n<|endoftext|>", " 1"),
    ],
)
def test_one_line(complete, file, written, expected):
    assert complete(file, written) == expected


@pytest.mark.parametrize(
    ("file", "block", "then"),
    [
        ("def fib(n):‸", "\n    a = 1\n\n    return a", "\n\n\nprint(fib(3))"),
        ("def fib(n):\n‸", "    a = 1\n    return a", "\n\nprint(fib(3))"),
        ("def fib(n):\n    ‸\n\ndef g():", "a = 1\n    return a", "\n\nprint(fib(3))"),
        ("def fib(n):\n    a‸", " = 1\n    return a", "\nb = 2"),
        ('def f():\n    """Adds.\n\n    Two.\n    """\n    # So:\n    ‸', "a = 1\n    go()", "\nb"),
        ('def f():\n    """Adds."""‸', "\n    a = 1\n    return a", "\nb"),
        (
            "def f():\n    go()\n    for ‸\n    end()",
            "x in xs:\n        a()\n        b()",
            "\n    c()",
        ),
        ("tr‸", "y:\n    a()\nexcept E:\n    b()\nfinally:\n    c()", "\nd()"),
        ("if (a‸", ") {\n  b();\n} else {\n  c();\n}", "\nd();"),
        ("int main(‸", ")\n{\n  b();\n}", "\n\nint d;"),
        ("int f() {\n  a();\n  if (a) {‸\n}", "\n    b();\n  }", "\n}"),
        ("def gr‸", "eet\n  puts 1\nend", "\ngreet"),
        ("<ul‸", ">\n  <li>a</li>\n</ul>", "\n<p>"),
        ("x = f(‸", "\n    a,\n    b,\n)", "\ny = 2"),
        ("@‸", "cache\ndef f():\n    pass", "\nf()"),
        ("a = 1\n‸", "# Then b.\nb = 2", "\nc = 3"),
        ("TEXT = ‸", '"""a\nb\n"""', "\nc = 3"),
        ("if a:\n    b()\nelif ‸\nelse:", "c:\n    d()", "\nelif e:"),
    ],
)
def test_a_block_ends_where_it_ends(complete, file, block, then):
    assert complete(file, block + then) == block
    assert complete(file, block) == block


def test_an_open_ended_completion_goes_on_to_the_suffix(complete):
    written = " 1\nb = 2\n\ndef f():\n    pass"
    assert complete("a =‸\nf()", f"{written}\nf()\ng()", open_ended=True) == written
    assert complete("a =‸\nb = 2", " 1\nb =", open_ended=True) == " 1\nb ="


def test_n_indent(complete):
    written = "a:\n        b()\n    else:\n        c()"
    assert complete("    if ‸", written, n_indent=4) == written
    assert complete("    if ‸", written, n_indent=8) == "a:\n        b()"


@pytest.mark.parametrize(("limit", "lines"), [(0, 3), (3600_000, 3), (500, 1)])
def test_the_time_limit_ends_a_block_at_a_line_break(complete, monkeypatch, limit, lines):
    seconds = iter(range(1, 1000))
    monkeypatch.setattr(time, "monotonic", lambda: next(seconds))
    written = "a = 1\n    b = 2\n    c = 3"
    reply = complete("def f():\n    ‸", written, t_max_predict_ms=limit)
    assert reply.split("\n") == written.split("\n")[:lines]


@pytest.mark.parametrize(
    ("file", "written", "expected"),
    [
        ("if a:\n\tif ‸", "b:\n        c()\n    else:\n\t\td()", "b:\n\t\tc()\n\telse:\n\t\td()"),
        ("if a:\n  b()\n  if ‸", "c:\n\t\td()", "c:\n    d()"),
        ("if a:\n\tb()\n‸", "    c()", "\tc()"),
        ("if a:\n\tf(‸", "b,\n\t    c)", "b,\n\t    c)"),
        ("if ‸", "a:\n\tb('\t')", "a:\n\tb('\t')"),
    ],
)
def test_the_files_indentation_is_kept(complete, file, written, expected):
    assert complete(file, written) == expected


@pytest.mark.parametrize("open_ended", [False, True])
@pytest.mark.parametrize(
    "round_", ["\n    go()", "\n    if a:\n        b()\n", f"\n    x = '{'ab c' * 30}'"]
)
def test_a_loop_leaves_its_first_round(complete, round_, open_ended):
    reply = complete("def f():‸", f"\n    a = 1{round_ * 40}", open_ended=open_ended)
    assert reply.rstrip() == f"\n    a = 1{round_}".rstrip()


@pytest.mark.parametrize("unit", ["a", " 0,", " a + b +", "\n", " "])
def test_a_run_ends_soon(smollm, smollm_tokenizer, unit):
    prepared = prepare(smollm, "x = [\n")
    tokens = [*tail(prepared), *smollm_tokenizer.encode(unit) * 2000]
    _, count = prepared.detokenizer.feed(tokens)
    assert prepared.detokenizer.ended
    assert count < 400


@pytest.mark.parametrize(
    "written",
    [
        "\n    [0, 0, 0]," * 4 + "\n]",
        "\n    # " + "-" * 100 + "\n]",
        "".join(f"\n    a{n} = f(\n        xs,\n    )" for n in range(30)),
    ],
)
def test_repeats_that_are_meant_stay(complete, written):
    assert complete("x = [‸", written) == written


def test_a_first_line_streams_as_it_is_written(smollm, smollm_tokenizer):
    prepared = prepare(smollm, "def f():\n    total", "\n    return total")
    prepared.detokenizer.feed(tail(prepared))
    for word in (" =", " sum", "(", "xs"):
        assert prepared.detokenizer.feed(smollm_tokenizer.encode(word))[0] == word


fragments = st.sampled_from(
    [*"ab (){}\",:#@/*\\'\n\n\t", "    ", "\r\n", "else", '"""', "漢", "🚀", "```"]
)
code = st.lists(fragments, max_size=25).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(code, code, code, st.sets(st.integers(1, 40)), st.booleans())
def test_any_split_of_the_tokens_joins_to_the_same_text(
    smollm, smollm_tokenizer, prefix, suffix, written, cuts, open_ended
):
    def joined(cuts):
        prepared = prepare(smollm, prefix, suffix, open_ended=open_ended, stop=("b:", "漢a"))
        tokens, reply = [*tail(prepared), *smollm_tokenizer.encode(written)], prepared.detokenizer
        groups = (tokens[start:end] for start, end in pairwise([0, *sorted(cuts), None]))
        return "".join(reply.feed(group)[0] for group in groups if not reply.ended) + reply.flush()

    text = joined(cuts)
    assert text == joined([]) == joined(range(1, 100))
    assert "".join(written.split()).startswith("".join(text.split())), "it may only cut the end"
