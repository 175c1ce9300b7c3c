"""The strings and comments of each language, inside which a bracket is only text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

FIRST_CHARACTERS = r"""["'`#/;\\-]"""  # of every literal


@dataclass(frozen=True)
class Literal:
    """A kind of string or comment, as regular expressions that also match its unfinished start."""

    opener: str
    body: str
    closer: str = "(?!)"  # a line comment has none


def _quoted(quote: str, *, guard: str = "", lines: bool = False, raw: bool = False) -> Literal:
    """A string without `lines` ends with its line, so a stray quote misleads only that far."""
    plain = "[^" + quote[0] + ("" if lines else r"\n") + ("" if raw else r"\\") + "]++"
    escape = "" if raw else r"|\\.?"
    return Literal(guard + quote, f"(?:{plain}{escape}|(?!{quote}){quote[0]})*+", quote)


def _line(opener: str) -> Literal:
    return Literal(opener, r"[^\n]*+")


def _block(opener: str, closer: str) -> Literal:
    return Literal(opener, rf".*?(?={closer}|\Z)", closer)


# An apostrophe inside a word opens no string, unless the letters before it are a string's prefix.
_OUTSIDE_WORD = r"(?:(?<!\w)|(?<=\b[bBfFrRtuU])|(?<=\b[bBfFrRt]{2}))"
_DOUBLE, _SINGLE = _quoted('"'), _quoted("'", guard=_OUTSIDE_WORD)
_TRIPLE = (_quoted('"""', lines=True), _quoted("'''", lines=True))
# One character between quotes. A lifetime, a label, a prime and the mark in 1'000 are not that.
_CHARACTER = Literal(
    r"(?:(?<!\w)|(?<=\b[bLuU])|(?<=\bu8))'", r"(?:\\.?[\w{}]*+|[^\\'\n])?(?='|\Z)", "'"
)
_SLASHES = (_line("//"), _block(r"/\*", r"\*/"))
_HASH, _SPACED_HASH, _DASHES = _line("#"), _line(r"(?<!\S)#"), _line("--")
# A slash where an operand is due starts a regular expression.
_REGEX = Literal(
    r"(?:(?<=[(,=:\[!&|?{;~])|(?<=[(,=:\[!&|?{;~>] )|(?<=return ))/(?!>)",
    r"(?:[^/\\\[\n]|\\[^\n]?|\[(?:[^\]\\\n]|\\[^\n]?)*+\]?)*+",
    "/",
)

_BY_SUFFIXES: dict[str, Sequence[Literal]] = {
    "py pyi pyw pyx ipynb toml bzl": (_HASH, *_TRIPLE, _DOUBLE, _SINGLE),
    "js jsx mjs cjs ts tsx mts cts": (
        *(*_SLASHES, _REGEX, _quoted("`", lines=True)),
        *(_DOUBLE, _SINGLE),
    ),
    "rs": (
        *_SLASHES,
        _block(r'(?:(?<=\br)|(?<=\b[bc]r))(?P<hashes>#*)"', '"(?P=hashes)'),
        *(_quoted('"', lines=True), _CHARACTER),
    ),
    "c h cc cpp cxx hh hpp hxx cu cuh": (
        *_SLASHES,
        _block(r'(?<=R)"(?P<tag>\w*)\(', r'\)(?P=tag)"'),
        *(_DOUBLE, _CHARACTER),
    ),
    "go": (*_SLASHES, _quoted("`", lines=True, raw=True), _DOUBLE, _CHARACTER),
    "java kt kts scala swift zig": (*_SLASHES, _TRIPLE[0], _DOUBLE, _CHARACTER),
    "cs": (
        *(*_SLASHES, _TRIPLE[0]),
        Literal(r'(?:(?<=@)|(?<=@\$))"', r'(?:[^"]++|"")*+', '"'),
        *(_DOUBLE, _CHARACTER),
    ),
    "dart groovy gradle": (*_SLASHES, *_TRIPLE, _DOUBLE, _SINGLE),
    "php": (*_SLASHES, _line(r"#(?!\[)"), _DOUBLE, _SINGLE),
    "json jsonc json5": (*_SLASHES, _DOUBLE, _SINGLE),
    "css scss less": (_line(r"(?<![:(])//"), _SLASHES[1], _DOUBLE, _SINGLE),  # but url(http://…)
    "rb rake pl pm": (_line(r"(?<!\$)#"), _REGEX, _DOUBLE, _SINGLE),
    "sh bash zsh yaml yml": (_SPACED_HASH, _DOUBLE, _quoted("'", guard=r"(?<!\\)", raw=True)),
    "r": (_HASH, _DOUBLE, _SINGLE),
    "jl": (_block("#=", "=#"), _HASH, _TRIPLE[0], _DOUBLE, _CHARACTER),
    "sql": (_DASHES, _SLASHES[1], _quoted('"', raw=True), _quoted("'", raw=True)),
    "lua": (_block(r"--\[\[", r"\]\]"), _DASHES, _DOUBLE, _SINGLE),
    "hs elm": (_DASHES, _DOUBLE, _CHARACTER),
    "ml mli": (_DOUBLE, _CHARACTER),
    "clj cljs el lisp scm rkt": (_line(r"(?<!\\);"), Literal(r"\\", "", "."), _DOUBLE),
}
_LANGUAGES = {suffix: key for key in _BY_SUFFIXES for suffix in key.split()}
# What most languages agree on. It leaves out `a // b`, `#fff`, `&'a` and `<'a, 'b>`.
_UNKNOWN = (
    _line(r"(?<!\S)#(?=[ \t])"),
    _line(r"(?<![\w)\]:])(?<![\w)\]] )//"),
    _block(r"(?<![\w/.*])/\*", r"\*/"),
    *(*_TRIPLE, _DOUBLE, _quoted("`")),
    _quoted("'", guard=rf"{_OUTSIDE_WORD}(?!(?<=[&<])'\w(?!')|'\w>)"),
)


def literals_in(path: str) -> re.Pattern[str]:
    """Returns a pattern that matches each string and comment in a file of that name.

    The `lastgroup` of a match starts with `open` if the literal lacks its closer, and that group is
    its opener. Otherwise the group is its closer.
    """
    return _pattern(_LANGUAGES.get(path.lower().rpartition(".")[2], ""))


@cache
def _pattern(language: str) -> re.Pattern[str]:
    choices = "|".join(
        f"(?P<open{n}>{literal.opener}){literal.body}(?P<close{n}>{literal.closer})?"
        for n, literal in enumerate(_BY_SUFFIXES.get(language, _UNKNOWN))
    )
    return re.compile(f"(?={FIRST_CHARACTERS})(?:{choices})", re.DOTALL)
