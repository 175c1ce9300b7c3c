"""Puts code that a model rewrote back into the indentation of the original."""

import re
from collections import Counter
from itertools import pairwise

from agent.syntax import indentation

# Comments and one-line strings are matched so that the quotes inside them open nothing.
TOKENS = re.compile(
    r"""(?P<text>\"{3}(?:\\.|[^\\])*?\"{3}|'{3}(?:\\.|[^\\])*?'{3}|`(?:\\.|[^\\`])*`
        |<<[-~]?['"]?(?P<word>[A-Z_]{2,})\b.*?\n[ \t]*(?P=word)$)
    |"(?:\\.|[^\\"\n])*"|'(?:\\.|[^\\'\n])*'|(?<!\S)\#[ !][^\n]*|(?:^|(?<=[;,]))[ \t]*//[^\n]*
    |/\*[\s*].*?\*/
    |[][(){}\n]""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
RULE = re.compile(r"[^\s#=:][^=:#]*::?(?!=)")


def match_indentation(original: str, new: str) -> str:
    """Returns `new` indented with the tabs or the width of `original`."""
    if _is_makefile(original):
        return _with_recipe_tabs(new)
    wanted, margins = _unit(original), set(map(indentation, _code_lines(new)))
    has_tabs = any("\t" in margin for margin in margins)
    if not wanted or _keeps_lines(original, new):
        return new
    if not has_tabs:
        width = len(_unit(new)) or (4 if wanted == "\t" else len(wanted))
    elif wanted == "\t":
        width = 2 if "  " in margins else 4
    else:
        width = len(wanted)
    if not has_tabs and wanted == " " * width:
        return new
    lines, anchors = new.split("\n"), _anchors(new)
    result = list(lines)
    for row, line in enumerate(lines):
        anchor, space = anchors.get(row, row), indentation(line)
        if anchor is None or not line.strip():
            continue
        if anchor == row:
            levels, rest = divmod(len(space.expandtabs(width)), width)
            result[row] = wanted * levels + " " * rest + line[len(space) :]
        elif line.startswith(base := indentation(lines[anchor])):
            result[row] = indentation(result[anchor]) + line[len(base) :]
    return "\n".join(result)


def _anchors(text: str) -> dict[int, int | None]:
    """Returns, for each aligned line, the line that it moves with, or None inside a string."""
    lines = text.split("\n")
    anchors: dict[int, int | None] = {}
    brackets: list[tuple[int, int]] = []  # the row of each open one, and the column after it
    row = 0
    for token in TOKENS.finditer(text):
        column = token.start() - text.rfind("\n", 0, token.start())
        inside = range(row + 1, row + 1 + token[0].count("\n"))
        if token[0] == "\n":
            if brackets and len(indentation(lines[row + 1])) == brackets[-1][1]:
                anchors[row + 1] = brackets[-1][0]
        elif token[0] in "([{":
            brackets.append((row, column if lines[row][column:].strip() else -1))
        elif token[0] in ")]}":
            del brackets[-1:]
        else:
            is_docstring = lines[row - 1].endswith(":") and not lines[row][: column - 1].strip()
            anchors |= dict.fromkeys(inside, None if token["text"] and not is_docstring else row)
        row += len(inside)
    return anchors


def _code_lines(text: str) -> list[str]:
    anchors = _anchors(text)
    return [
        line for row, line in enumerate(text.split("\n")) if line.strip() and row not in anchors
    ]


def _unit(text: str) -> str:
    """Returns the text's usual step of indentation, or an empty string if it shows none."""
    lines = _code_lines(text)
    spaces = list(map(indentation, lines))
    if sum(space[:1] == "\t" for space in spaces) > sum(space[:1] == " " for space in spaces):
        return "\t"
    steps = [
        (above, len(indentation(line)) - len(indentation(above))) for above, line in pairwise(lines)
    ]
    # A line that opens a block shows the step best, as a continued line may be indented twice.
    blocks = Counter(n for above, n in steps if 1 < n <= 8 and above.endswith((":", "{")))
    usual = blocks or Counter(n for _, n in steps if 1 < n <= 8)
    return " " * max(sorted(usual), key=usual.__getitem__, default=0)


def _keeps_lines(original: str, new: str) -> bool:
    """Returns whether the indented lines that the texts share are all indented as they were."""
    old = set(_code_lines(original))
    words = {line.strip() for line in old}
    shared = [line for line in _code_lines(new) if line.strip() in words and indentation(line)]
    kinds = [{line[0] for line in lines if indentation(line)} for lines in (old, _code_lines(new))]
    return bool(shared) and old.issuperset(shared) and kinds[1] <= kinds[0]


def _is_makefile(text: str) -> bool:
    """Returns whether the text has recipes, and otherwise only what a Makefile's margin holds."""
    lines = [line for line in text.replace("\\\n", " ").split("\n") if line.strip()]
    has_recipe = any(RULE.match(above) and line[0] == "\t" for above, line in pairwise(lines))
    code = r"(?m)^(async|def|class|if|for|while|with|try|func|function|import|from)\b.*[:{]"
    return has_recipe and not re.search(code, text) and not re.search(r"(?m)\{$", text)


def _with_recipe_tabs(text: str) -> str:
    lines, is_recipe, is_continued = text.split("\n"), False, False
    for row, line in enumerate(lines):
        if line[:1].strip() and not is_continued and not re.match(r"#|if|else|endif", line):
            is_recipe = bool(RULE.match(line))
        elif is_recipe and line.startswith(" ") and line.strip() and not is_continued:
            lines[row] = "\t" + line.lstrip(" ")
        is_continued = line.endswith("\\")
    return "\n".join(lines)
