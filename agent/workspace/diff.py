"""Writes unified diffs that `git apply` and `patch -p1` accept.

They have no `diff --git` line: with one, git reads paths from the top of the repository, and skips
them in silence when the project is a folder inside it.
"""

from collections.abc import Iterator, Sequence

from agent.workspace.source import Matcher, Opcode, split_lines

CONTEXT = 3
_ESCAPES = str.maketrans({'"': r"\"", "\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"})


def file_diff(path: str, before: bytes | None, after: bytes | None) -> str:
    """Returns one file's diff. None means no file, and non-UTF-8 bytes become lone surrogates."""
    old, new = (split_lines((d or b"").decode(errors="surrogateescape")) for d in (before, after))
    groups = Matcher(old, new).get_grouped_opcodes(CONTEXT)
    hunks = "".join(line for group in groups for line in _hunk(old, new, group))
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


def _hunk(old: list[str], new: list[str], group: Sequence[Opcode]) -> Iterator[str]:
    (_, top, _, new_top, _), (_, _, bottom, _, new_bottom) = group[0], group[-1]
    yield f"@@ -{_range(top, bottom)} +{_range(new_top, new_bottom)} @@\n"
    for tag, start, end, first, last in group:
        yield from _marked(" " if tag == "equal" else "-", old[start:end])
        if tag != "equal":
            yield from _marked("+", new[first:last])


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield (
            mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
        )
