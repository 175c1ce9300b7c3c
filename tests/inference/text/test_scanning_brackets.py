"""The bracket scanner reads a reply a character at a time, in time that grows with its length."""

import random

import pytest

from inference.text.filters.syntax import LiteralScanner, literals_in

PIECES = ("-", "--", "=", "*", ".", '"', "'", '"""', "#", "/", "/*", "*/", "\\", "ab ", "r#", "`")


class Counting:
    def __init__(self, pattern):
        self._pattern, self.searched = pattern, 0

    def finditer(self, text, start):
        self.searched += len(text) - start
        return self._pattern.finditer(text, start)


@pytest.mark.parametrize("piece", ["-", "-->", "'' ", '""', "; ", "a/"])
def test_a_long_line_without_brackets_is_not_searched_again_for_each_character(piece):
    pattern, text = Counting(literals_in("a.py")), piece * 2000
    LiteralScanner(pattern).read(text)
    assert pattern.searched < 100 * len(text)


@pytest.mark.parametrize("path", ["a.py", "a.js", "a.rs", "a.sql", "a.lua", "a.jl", "a"])
def test_reading_by_the_character_ends_as_reading_all_at_once_does(path):
    literals, rng = literals_in(path), random.Random(0)
    for _ in range(60):
        text = "".join(rng.choice(PIECES) * rng.choice((1, 1, 1, 5)) for _ in range(60))
        scanner = LiteralScanner(literals)
        scanner.read(text)
        found, wanted = scanner.literal, LiteralScanner(literals, text).literal
        assert (found and found.start()) == (wanted and wanted.start()), text
