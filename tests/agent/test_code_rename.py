"""Renaming an identifier. In each file, `@@` marks where the name must change."""

import pytest

from agent.errors import AgentError
from agent.workspace.code.rename import rename
from agent.workspace.source import Source
from agent.workspace.version import Version


def project(files):
    sources = {path: Source.decode(path, text.encode()) for path, text in files.items()}
    return Version(sources, frozenset(files))


def check(old, files):
    name = old.rpartition(".")[2]
    before = project({path: text.replace("@@", name) for path, text in files.items()})
    after = rename(before, old, "fresh", files)
    assert {path: after.text(path) for path in files} == {
        path: text.replace("@@", "fresh") for path, text in files.items()
    }


def test_a_distinctive_name_changes_everywhere_but_in_paths_and_data():
    check(
        "fmt_price",
        {
            "fmt_price.py": "__all__ = ['@@']\ndef @@(): {'fmt_price': fmt_prices}  # é @@\n",
            "test_a.py": "from fmt_price import @@\npatch('fmt_price.@@')\nf'{@@(1)}'\n",
            "README.md": "Use @@, which is in fmt_price.py.\n",
        },
    )


def test_an_ordinary_word_follows_scopes_and_imports():
    check(
        "total",
        {
            "cart.py": "def @@(x):\n    'The total.'\n    total = 0\n    return total\n",
            "a.py": "import cart as c\nfrom cart import @@ as t\nc.@@(order.total, total=1)\n",
            "b.py": "from cart import @@\ndef f(total=@@): return total, 'total'\n",
            "c.py": "from other import total\ntotal()\npatch('cart.@@')\n",
            "README.md": "The total comes from `@@` or @@(items).\n",
        },
    )


def test_a_method_is_told_from_another_class_s():
    check(
        "Cart.total",
        {
            "a.py": "class Cart:\n    def @@(self): return self.@@()\n"
            "class Big(Cart):\n    def @@(self): return super().@@()\n"
            "class Order:\n    def total(self): return self.total() + self.cart.@@()\n",
            "b.py": "x = Order()\ny = Cart()\ntotal = x.total() + y.@@() + Cart([1]).@@()\n",
        },
    )


def test_javascript_exports_and_imports():
    check(
        "total",
        {
            "cart.js": "function @@() { let total; f({ total }) }\nmodule.exports = { @@ }\n",
            "a.js": "const { @@ } = require('./cart')\n@@(order.total)\n",
            "b.ts": "import * as c from './cart'\nimport { @@ as t } from './cart.js'\nc.@@()\n",
        },
    )
    version = project({"a.js": "const total = 1\nsend({ total })\n"})
    assert "{ total: sum }" in rename(version, "total", "sum", ["a.js"]).text("a.js")


def test_a_language_without_scopes():
    text = "package a\nfunc @@() int {\n\ttotal := 1\n\treturn total\n}\nvar x = @@() // a total\n"
    check("total", {"a.go": text})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("absent", "b", "occurs nowhere"),
        ("Cart.f", "b", "defines nothing"),
        ("f", "a b", "identifier"),
        ("f", "class", "identifier"),
        ("f", "g", "already means"),
        ("f", "x", "already means"),
        ("f", "len", "already means"),
    ],
)
def test_refusals(old, new, message):
    version = project({"a.py": "def f(): ...\ndef g(x): return f(len(x))\n"})
    with pytest.raises(AgentError, match=message):
        rename(version, old, new, version.files)
