"""Follows the brackets of code as it is written, passing over its strings and comments."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

FIRST_CHARACTERS = r"""["'`#/;\\-]"""  # of every literal

OPENERS, CLOSERS = "([{", ")]}"
LOOKBEHIND = 8  # the most characters before a literal that decide whether it is one
_BOUNDARIES = f"{OPENERS}{CLOSERS},\n"  # no literal's opener has one, so code before one is settled
_UNSETTLED = 32  # characters, which is longer than any literal's opener in real code
_MAY_OPEN = re.compile(FIRST_CHARACTERS)
_BRACKET = re.compile(f"[{re.escape(OPENERS + CLOSERS)}]")
_PLAIN = re.compile(r"[\w ]{4}")  # a character that ends such a run opens and closes nothing
_RULER = re.compile(r"([-=*_~.+])\1{3}")  # nor does one that draws a line on


@dataclass(frozen=True)
class Literal:
    """A kind of string or comment, as regular expressions that also match its unfinished start."""

    opener: str
    body: str
    closer: str = "(?!)"  # a line comment has none


def _quoted(quote: str, *, guard: str = "", lines: bool = False, raw: bool = False) -> Literal:
    """Returns a kind of string literal."""
    # A string without `lines` ends with its line, so a stray quote misleads only that far.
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


class Brackets:
    """Counts the brackets of a text that has no strings or comments."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth  # brackets that are open
        self.unmatched = ""  # the closers of brackets that it didn't see open

    def read(self, text: str) -> "Brackets":
        for character in _BRACKET.findall(text):
            if character in OPENERS:
                self.depth += 1
            elif self.depth:
                self.depth -= 1
            else:
                self.unmatched += character
        return self


class LiteralScanner:
    """Tracks whether the text so far ends in code, or inside a string or a comment.

    A later character can change the reading of earlier ones: `'a` may become a character or a
    lifetime. So the text since the last bracket is matched again as it grows.
    """

    def __init__(self, literals: re.Pattern[str], text: str = "") -> None:
        """`literals` is from `syntax.literals_in`."""
        self._literals = literals
        self._text = text
        self._settled = 0
        self.literal: re.Match[str] | None = None  # the one that is open
        self._match_again()

    def read(self, text: str) -> str:
        """Adds the text, and returns its characters that are code."""
        if not (_MAY_OPEN.search(text) or _MAY_OPEN.search(self._text, self._settled)):
            self._text += text
            self._settled = len(self._text)
            return text
        code = ""
        for character in text:
            self._text += character
            is_plain = _PLAIN.fullmatch(self._text[-4:]) or _RULER.fullmatch(self._text[-4:])
            if not self.literal if is_plain else self._match_again():
                code += character
                self._settled = len(self._text) if character in _BOUNDARIES else self._settled
        return code

    def is_code(self, character: str) -> bool:
        """Returns whether the character would be code, if it came next."""
        return not self._at_end(self._text + character)

    def closer_in(self, text: str) -> slice | None:
        """Returns where the text would close the open literal, if it came next."""
        found = self.literal and self._literals.match(self._text + text, self.literal.start())
        if not found or not found.lastgroup or _is_open(found):
            return None
        start, end = (at - len(self._text) for at in found.span(found.lastgroup))
        return slice(start, end) if start >= 0 else None

    def _match_again(self) -> bool:
        """Returns whether the last character is code."""
        last = self._at_end(self._text)
        self.literal = last if last and _is_open(last) else None
        if len(self._text) - self._settled > 2 * _UNSETTLED:
            self._settle_before(len(self._text) - _UNSETTLED)
        return not last

    def _settle_before(self, horizon: int) -> None:
        """Keeps a long stretch without brackets from being matched again at each character."""
        found = self._literals.finditer(self._text, self._settled)
        reaching = next((literal for literal in found if literal.end() >= horizon), None)
        self._settled = min(reaching.start(), horizon) if reaching else horizon

    def _at_end(self, text: str) -> re.Match[str] | None:
        last = deque(self._literals.finditer(text, self._settled), maxlen=1)
        return last[0] if last and last[0].end() == len(text) else None


@lru_cache(maxsize=8)  # the lines above the cursor stay the same from key to key
def left_open(literals: re.Pattern[str], lines: str) -> str:
    """Returns a line that opens the string or comment that these whole lines end in, if any."""
    literal = LiteralScanner(literals, lines).literal
    if not (literal and literal.lastgroup):
        return ""
    start = literal.start()
    prefix = re.search(r"[\w@$]*\Z", lines[max(start - LOOKBEHIND, 0) : start])  # as Rust's r#"
    return f"{prefix[0] if prefix else ''}{literal[literal.lastgroup]}\n"


def _is_open(literal: re.Match[str]) -> bool:
    return (literal.lastgroup or "").startswith("open")
