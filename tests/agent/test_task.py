"""The places that a task's words lead to."""

import pytest

from agent import Project
from agent.places.steps import task_steps
from agent.task import Task

LONG = "".join(f"def filler_{n}():\n    return {n}\n\n\n" for n in range(30))
VERSION = Project.from_files(
    {
        "README.md": "# Shop\n",
        "shop/__init__.py": "",
        "shop/cart.py": "class Cart:\n    def add(self, item):\n        self.items += [item]\n\n"
        "    def total(self):\n        return sum(self.items)\n",
        "shop/mail.py": LONG + "def send_receipt(address):\n    smtp.send(address, subject='Hi')\n",
        "shop/orders.py": LONG + "def finish(order):\n    send_receipt(order.address)\n",
        "tests/conftest.py": "def total(): pass\n",
        "tests/test_cart.py": "def test_total():\n    assert Cart().total() == 0\n",
    }
).version


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("Add a docstring to total", ["Cart.total in shop/cart.py"]),
        ("Make Cart.add refuse None", ["Cart.add in shop/cart.py"]),
        ("Change the subject of the receipt mail", ["send_receipt in shop/mail.py"]),
        ("Add type hints to cart.py", ["shop/cart.py"]),
        ("Add type hints to shop\\cart.py.", ["shop/cart.py"]),
        ("Describe the cart in README.md", ["README.md"]),
        ("Add a method `clear` to Cart", ["a new Cart.clear in shop/cart.py"]),
        ("In mail.py, write a function quote that escapes", ["a new quote in shop/mail.py"]),
        ("Add resend(address) that calls send_receipt", ["a new resend in shop/mail.py"]),
        ("Create shop/tax.py with the VAT rates", ["new code in shop/tax.py"]),
        (
            "Rename send_receipt to mail_receipt",
            ["send_receipt in shop/mail.py", "finish in shop/orders.py"],
        ),
        ("Add tests for total", ["new code in tests/test_cart.py"]),
        ("Write a test for send_receipt", ["new code in tests/test_mail.py"]),
        ("Round `total`, and don't change the tests", ["Cart.total in shop/cart.py"]),
        (
            "Round `total` and update the tests",
            ["Cart.total in shop/cart.py", "tests/test_cart.py"],
        ),
        ("Make `finish` use `send_receipt`", ["finish in shop/orders.py"]),
        ("Never let the total of the items be negative", ["shop/cart.py"]),
        ("finish should raise a ValueError without an address", ["finish in shop/orders.py"]),
        ("Add a `total` parameter to `finish`", ["finish in shop/orders.py"]),
        ("Add a finish method to Cart", ["a new Cart.finish in shop/cart.py"]),
        ("Create ../outside.py", []),
        ("Create /etc/outside.py", []),
        ("Improve things", []),
    ],
)
def test_steps(task, steps):
    assert list(map(str, task_steps(VERSION, Task(task)))) == steps


def test_a_sweeping_task_covers_each_function_of_a_long_file():
    assert len(task_steps(VERSION, Task("Add docstrings to mail.py"))) == 31


@pytest.mark.parametrize(
    "task",
    [
        "Fix the failing tests",
        "Make test_total pass",
        "Change total so the tests pass",
        "Correct the test failures",
        "The test says the total is wrong",
    ],
)
def test_wanting_tests_to_pass_is_no_leave_to_edit_them(task):
    assert not Task(task).edits_tests
