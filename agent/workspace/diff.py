"""Unified diffs that `git apply` and `patch -p1` take.

They have no `diff --git` line: with one, git reads paths from the top of the repository, and skips
them in silence when the project is a folder inside it.
"""

from collections.abc import Iterator

from agent.workspace.source import compare, split_lines

CONTEXT = 3
_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


def file_diff(path: str, before: bytes | None, after: bytes | None) -> str:
    """None stands for no file. Bytes that aren't UTF-8 become lone surrogates."""
    old, new = (split_lines((d or b"").decode(errors="surrogateescape")) for d in (before, after))
    hunks = "".join(line for group in _groups(old, new) for line in _hunk(old, new, group))
    origin = "/dev/null" if before is None else _name(f"a/{path}")
    target = "/dev/null" if after is None else _name(f"b/{path}")
    if not hunks and (before is None) != (after is None):  # only git's form has empty files
        names = " ".join(_name(f"{side}/{path}").removesuffix("\t") for side in "ab")
        kind = "new" if before is None else "deleted"
        return f"diff --git {names}\n{kind} file mode 100644\n\n"
    return f"--- {origin}\n+++ {target}\n{hunks}" if hunks else ""


def _name(path: str) -> str:
    if (escaped := path.translate(_ESCAPES)) != path:
        return f'"{escaped}"'
    return f"{path}\t" if " " in path else path


def _groups(old: list[str], new: list[str]) -> list[list[tuple[int, int, int, int]]]:
    """The changed ranges, gathered where their context would touch."""
    groups: list[list[tuple[int, int, int, int]]] = []
    for tag, start, end, first, last in compare(old, new):
        if tag != "equal":
            if not groups or start - groups[-1][-1][1] > 2 * CONTEXT:
                groups.append([])
            groups[-1].append((start, end, first, last))
    return groups


def _hunk(old: list[str], new: list[str], group: list[tuple[int, int, int, int]]) -> Iterator[str]:
    (top, _, new_top, _), (_, bottom, _, new_bottom) = group[0], group[-1]
    above, below = min(CONTEXT, top), min(CONTEXT, len(old) - bottom)
    old_range = _range(top - above, bottom + below)
    yield f"@@ -{old_range} +{_range(new_top - above, new_bottom + below)} @@\n"
    shown = top - above
    for start, end, first, last in group:
        yield from _marked(" ", old[shown:start])
        yield from _marked("-", old[start:end])
        yield from _marked("+", new[first:last])
        shown = end
    yield from _marked(" ", old[shown : shown + below])


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield (
            mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
        )
