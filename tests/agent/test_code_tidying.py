"""Supplying the imports that a model forgot, and undoing its change of indentation."""

import pytest

from agent.workspace.code.imports import add_missing_imports, undefined_names
from agent.workspace.code.indentation import match_indentation
from tests.agent.test_code_rename import project


def completed(files, path, text, before=""):
    return add_missing_imports(project(files).with_text(path, text), path, before).text(path)


def test_python_gets_the_unambiguous_imports():
    files = {"src/shop/__init__.py": "", "src/shop/cart.py": "def total(): ...\ndef twin(): ...\n"}
    files |= {"b.py": "def twin(): ...\n"}
    code = "def test():\n    pytest.raises(total(Path(os.sep), twin, code.x, json.loads))\n"
    assert completed(files, "tests/test_a.py", f'"""Doc."""\n{code}', before="json.loads") == (
        '"""Doc."""\n\nimport os\nfrom pathlib import Path\n\nimport pytest\n\n'
        f"from shop.cart import total\n\n\n{code}"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("datetime.now()\n", "from datetime import datetime\n"),
        ("datetime.date.today()\n", "import datetime\n"),
        ("from datetime import time\ndate\n", "from datetime import date, time\n"),
    ],
)
def test_datetime_is_the_module_or_the_class(text, expected):
    assert completed({}, "a.py", text).startswith(expected)


def test_javascript_follows_its_neighbours():
    files = {
        "cart.js": "function total() {}\nmodule.exports = { total };\n",
        "test/a.test.js": "const test = require('node:test');\nconst assert = require('assert');\n"
        "const { total } = require('../cart');\n",
    }
    code = "test('a', () => assert.ok(total()));\n"
    assert completed(files, "test/b.test.js", code) == (
        "const assert = require('assert');\nconst test = require('node:test');\n"
        f"const {{ total }} = require('../cart');\n\n{code}"
    )


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "def f(a, *b: int, c=1):\n    return [x for x in a if (y := x)], y, lost, c.d\n"),
        ("a.py", "class A:\n    lost = 1\n    def f(self): return lost\n"),
        ("a.py", "match 1:\n    case [a, {'k': b, **c}, int(real=d)] as e: a, b, c, d, e, lost\n"),
        ("a.js", "function f({ a, b: [c = 1] }) { { var d } return [a, c, d, { lost }, URL] }"),
        ("a.tsx", "import A, { b as c } from 'a'\nconst x: Partial<A> = <div id={c}>{lost}</div>"),
    ],
)
def test_undefined_names(path, text):
    assert undefined_names(path, text) == {"lost"}


@pytest.mark.parametrize(
    ("original", "new", "expected"),
    [
        ("def f():\n\tx\n", "def f():\n    if a:\n        b\n", "def f():\n\tif a:\n\t\tb\n"),
        ("f() {\n  x\n}\n", "f() {\n\tg(`\n\ta`)\n}\n", "f() {\n  g(`\n\ta`)\n}\n"),
        ("if a:\n\tx\n", "if a:\n    go(1,\n       2)\n", "if a:\n\tgo(1,\n\t   2)\n"),
        ("if a:\n  x\n", "if a:\n    s = '''\n    b'''\n", "if a:\n  s = '''\n    b'''\n"),
        ("if a:\n\tx\n", "if a:\n\tx\n    y\n", "if a:\n\tx\n\ty\n"),
        (
            "a:\n\tx\n",
            "a:\n  x\nL = 1 \\\n  2\nb: a\n    y\n",
            "a:\n\tx\nL = 1 \\\n  2\nb: a\n\ty\n",
        ),
        ("if a:\n\tx\n", "if (a // 2):\n    b\n", "if (a // 2):\n\tb\n"),
        ("x = 1\n", "if a:\n  b\n", "if a:\n  b\n"),
    ],
)
def test_indentation(original, new, expected):
    assert match_indentation(original, new) == expected
