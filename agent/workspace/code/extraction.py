"""Takes top-level definitions out of one Python or JavaScript file, and puts them in another."""

import builtins
import posixpath
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tree_sitter import Node

from agent.errors import AgentError
from agent.workspace.code import importers, statements
from agent.workspace.code.definitions import lines_of
from agent.workspace.code.modules import (
    Import,
    imports,
    reaches,
    resolve,
    spell,
    usual_module,
    whole_module,
)
from agent.workspace.code.scopes import Role, names
from agent.workspace.code.statements import NewImport, Style
from agent.workspace.code.trees import apply, contains, encode, is_python, parse, text_of, walk
from agent.workspace.source import split_lines
from agent.workspace.version import Version

GONE = "\0\n"  # stands for removed lines until the blank lines around them are settled


@dataclass(eq=False)
class Block:
    """A top-level statement, with the global names that it binds and reads."""

    node: Node
    binds: set[str] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)
    assigns: set[str] = field(default_factory=set)  # from inside a function, or by `x = ...`
    imports: list[Import] = field(default_factory=list)  # if it is just an import

    @property
    def is_for_types(self) -> bool:
        return bool(re.match(r"if [\w.]*TYPE_CHECKING:", text_of(self.node)))

    @property
    def is_copied(self) -> bool:
        """Whether both files need this statement: a logger, or imports under `try` or `if`."""
        text = text_of(self.node)
        if self.node.type not in ("if_statement", "try_statement"):
            return bool(re.fullmatch(r"\w+ = [\w.]*[lL]ogger\(__name__\)", text))
        has_code = re.search(r"\b(def|class) |__main__", text)
        return self.is_for_types or ("import " in text and not has_code)


def extract(version: Version, old: str, wanted: Sequence[str], new: str) -> Version:
    """Returns the version with the definitions, and what must go with them, in `new`."""
    for path in (old, new):
        if parse(path, version.text(path)).has_error:
            raise AgentError(f"{path} has a syntax error. Fix that first.")
    before, version = version, version.with_text(new, version.text(new))
    users = [path for path in version.files if _may_mention(version, path, old)]
    taken = {name for path in users for name in importers.taken_from(version, path, old)}
    text, style = version.text(old), Style.of(old, version.text(old))
    text = _with_variables(text, wanted, style) if style.uses_require else text
    exported = set(statements.exports(old, text))
    # Where a script hands the whole module on, the module must keep all that it exports.
    pinned = exported if "" in taken else set()
    unlisted = _blocks(old, statements.remove_exports(old, text, exported))
    chosen = _choose(old, unlisted, wanted, exported | taken, pinned, reaches(version, old, new))
    moved, sources = _bound(chosen), {text_of(block.node) for block in chosen}

    text = statements.remove_exports(old, text, moved - pinned)
    version, blocks = version.with_text(old, text), _blocks(old, text)
    going = [block for block in blocks if text_of(block.node) in sources]
    _check_movable(old, new, blocks, going)
    left = moved & (_read(block for block in blocks if block not in going) | pinned)
    left |= _public(moved) if old.endswith("__init__.py") else set()

    like = usual_module(version, old, users)
    for path in users:
        followed = importers.follow_definitions(version, path, old, new, moved, left)
        version = version.with_text(path, followed) if followed != version.text(path) else version
    version, borrowed = _write_new(version, old, new, blocks, going, like)
    version = _write_old(version, old, blocks, going, taken | exported)
    back = _named(version, old, new, left, blocks, like)
    version = statements.add_imports(version, old, back, style)
    if is_python(old):
        version = _follow_mentions(version, users, old, new, _bound(blocks), left)
    else:
        version = _export(version, new, moved & (exported | left | {*wanted}), text)
        version = _export(version, old, borrowed | pinned, text)
    watched = new if new in before else old
    if reaches(version, new, new) and not reaches(before, watched, watched):
        raise AgentError(
            f"The move would put {new} in a cycle of imports. Move these definitions to a new "
            "file, or move with them what they use."
        )
    return version


def _export(version: Version, path: str, shown: set[str], example: str) -> Version:
    style = Style.of(path, version.text(path), example)
    for name in sorted(shown):
        text = statements.add_export(path, version.text(path), name, style)
        version = version.with_text(path, text)
    return version


def _may_mention(version: Version, path: str, old: str) -> bool:
    stem = PurePosixPath(old).stem
    return path != old and (stem in ("index", "__init__") or stem in version.text(path))


def _with_variables(text: str, wanted: Sequence[str], style: Style) -> str:
    """Turns `exports.f = value` into a variable and its export, for the names that are to move."""
    for name in wanted:
        member = rf"\b(?:module\.)?exports\.{re.escape(name)}\b"
        if re.search(rf"(?m)^{member} = (?!{re.escape(name)};?$)", text):
            text = re.sub(member, name, re.sub(rf"(?m)^{member} = ", f"const {name} = ", text))
            text += f"exports.{name} = {name}{style.end}\n"
    return text


def _blocks(path: str, text: str) -> list[Block]:
    blocks = [Block(node) for node in parse(path, text).named_children if node.type != "comment"]
    starts = [block.node.start_byte for block in blocks]
    for name in names(path, text):
        if name.is_global and (parent := name.node.parent):
            block = blocks[bisect_right(starts, name.node.start_byte) - 1]
            is_bound = name.role is Role.BINDS and not name.place.parent
            (block.binds if is_bound else block.reads).add(name.text)
            is_target = (
                re.search("assignment|update", parent.type)
                and parent.named_children[0] == name.node
            )
            if is_target and not is_bound:
                block.assigns.add(name.text)
    for block in blocks:
        found = [each for each in imports(path, text) if each.statement == block.node]
        block.imports = (
            found if block.binds <= {f.local.split(".")[0] for f in found} | {"*"} else []
        )
        if is_python(path):
            block.reads |= _quoted_names(block.node)
    return blocks


def _quoted_names(statement: Node) -> set[str]:
    """Returns the names in a statement's quoted annotations, or in `__all__`."""
    is_list = text_of(statement).startswith("__all__")
    holders = [statement] if is_list else [node for node in walk(statement) if node.type == "type"]
    holders = [node for node in holders if not re.search(r"Literal|Annotated", text_of(node))]
    strings = (node for holder in holders for node in walk(holder) if node.type == "string_content")
    return {word for node in strings for word in re.findall(r"(?<![\w.])\w+", text_of(node))}


def _bound(blocks: Iterable[Block]) -> set[str]:
    return {name for block in blocks for name in block.binds}


def _read(blocks: Iterable[Block]) -> set[str]:
    return {name for block in blocks for name in block.reads}


def _public(found: set[str]) -> set[str]:
    return {name for name in found if not name.startswith("_")}


def _choose(
    path: str,
    blocks: list[Block],
    wanted: Sequence[str],
    shared: set[str],
    pinned: set[str],
    imports_new: bool,
) -> list[Block]:
    """Returns the statements that move: those asked for, and those that must or had best follow."""
    own = [b for b in blocks if not b.imports and (not b.is_copied or b.binds <= {*wanted})]
    for name in wanted:
        if name not in _bound(own):
            raise AgentError(f"{path} has no top-level definition called `{name}`.")
    moving = set(wanted)
    while True:
        # `Cart.prototype.total = ...` and `TABLE[key] = ...` belong to what they assign into.
        part = rf"({'|'.join(map(re.escape, moving))})(\.[\w.]+|\[.*\]) = "
        going = [b for b in own if b.binds & moving or re.match(part, text_of(b.node))]
        staying = [block for block in blocks if block not in going]
        needed = _read(going) & _bound(own) - _bound(going)
        is_facade = path.endswith("__init__.py") and _public(moving)
        if not (imports_new or is_facade or moving & (_read(staying) | pinned)):
            needed = {
                name
                for name in needed - shared - _read(b for b in staying if name not in b.binds)
                if not is_python(path) or name.startswith("_") or name.isupper()
            }
        if needed | _bound(going) <= moving:
            return going
        moving |= needed | _bound(going)


def _check_movable(old: str, new: str, blocks: list[Block], going: list[Block]) -> None:
    staying = [block for block in blocks if block not in going]
    if any(text_of(block.node).startswith("export default") for block in going):
        raise AgentError(f"The default export of {old} would have to move. Move the file instead.")
    if {row for b in going for row in lines_of(b.node)} & {
        b.node.start_point[0] + 1 for b in staying
    }:
        raise AgentError(
            f"A definition shares a line of {old} with other code. Separate them first."
        )
    assigned = {name for block in blocks for name in block.assigns}
    if shared := assigned & (_read(going) | _bound(going)) & (_read(staying) | _bound(staying)):
        raise AgentError(
            f"`{min(shared)}` is assigned to while the program runs, so it can't be shared by two "
            "files. Move it together with everything that uses it."
        )
    local = {"exports", "module"} if not is_python(old) else {"globals"}
    if posixpath.dirname(old) != posixpath.dirname(new):
        local |= {"__file__", "__dirname"}
    if found := local & _read(going) - _bound(blocks):
        raise AgentError(f"The code uses `{min(found)}`, which would mean something else in {new}.")


def _named(
    version: Version,
    path: str,
    source: str,
    wanted: Collection[str],
    blocks: list[Block],
    like: str,
) -> list[NewImport]:
    """Returns the imports by which `path` takes the names `wanted` from `source`."""
    types = _bound(b for b in blocks if re.match(r"(export )?(interface|type) ", text_of(b.node)))
    module = spell(version, path, source, like)
    return [
        NewImport(module, name, name, "import type" if name in types else "import")
        for name in sorted(wanted)
    ]


def _source(text: str, blocks: Iterable[Block], gap: str) -> str:
    lines = split_lines(text.rstrip("\n") + "\n")
    spans = [lines_of(block.node) for block in blocks]
    pieces, end = [], 0
    for span in spans:
        is_next = end and not "".join(lines[end : span.start - 1]).strip()
        pieces += lines[end : span.start - 1] if is_next else [gap * bool(end)]
        pieces += lines[max(end, span.start - 1) : (end := span.stop - 1)]
    return "".join(pieces)


def _write_new(
    version: Version, old: str, new: str, blocks: list[Block], going: list[Block], like: str
) -> tuple[Version, set[str]]:
    """Returns the version with the moved code in `new`, and the names that it takes from `old`."""
    text, present = version.text(old), _blocks(new, version.text(new))
    style, gap = Style.of(new, version.text(new), text), "\n\n" if is_python(new) else "\n"
    there = {text_of(block.node) for block in present}
    copies = [
        block
        for block in blocks
        if block.is_copied
        and block not in going
        and text_of(block.node) not in there
        and block.binds & _read(going) - (_bound(present) if block.is_for_types else set())
    ]
    needed = _read(going + copies) - _bound(going + [b for b in blocks if b.is_copied])
    is_unbound = bool(needed - _bound(blocks) - set(dir(builtins)))
    carried = [
        found
        for block in blocks
        for found in block.imports
        if found.statement.type != "export_statement"
        and (found.local.split(".")[0] in needed or (found.name == "*" and is_unbound))
    ]
    wanted = [
        w
        for found in carried
        for w in _carry(version, old, new, found, _source(text, going + copies, gap))
    ]
    borrowed = needed & _bound(block for block in blocks if not block.imports)
    wanted += _named(version, new, old, borrowed, blocks, like)
    arriving = _bound(going + [block for block in copies if not block.is_for_types])
    _check_clashes(version, new, present, arriving, wanted)

    code = importers.relink(version, version, _source(text, copies + going, gap), (old, new), {})
    spare = _bound(b for b in copies if b.is_for_types) - (_read(going + copies) - _bound(present))
    code = _without_imports(new, code, spare)
    lines = split_lines(version.text(new))
    row = _insertion_row(present, _bound(going), needed, len(lines))
    parts = ("".join(lines[:row]), code, "".join(lines[row:]))
    joined = f"\n{gap}".join(part.strip("\n") for part in parts if part.strip()) + "\n"
    for directive in re.findall(r"(?m)^(from __future__ import annotations|.use \w+.;?)$", text):
        if not present:
            joined = f"{directive}\n{gap}{joined}"
        elif "__future__" in directive and directive not in joined:
            end = statements.header_end(new, joined)
            joined = apply(
                joined, [(end, end, "\n" * bool(end) + directive + "\n" * (1 + (not end)))]
            )
    return statements.add_imports(version.with_text(new, joined), new, wanted, style), borrowed


def _carry(version: Version, old: str, new: str, found: Import, code: str) -> list[NewImport]:
    """Returns an import of the old file as the new file must write it, or none if not needed."""
    target = resolve(version, old, found.module) or importers.guess(old, found.module)
    default = rf"(?m)^(module\.exports =|export default)( \w+)* {re.escape(found.local)}\b"
    if target == new and re.search(default, version.text(new)):
        return []
    if whole_module(version, old, found) != new and target == new:
        if found.local != found.name:
            raise AgentError(
                f"{old} imports `{found.name}` from {new} under another name. Undo that first."
            )
        return []
    package = found.local.split(".")[0]
    fellows = [
        each.local
        for each in imports(old, version.text(old))
        if each.local.split(".")[0] == package
    ]
    if (
        "." in found.local
        and found.local not in code
        and any(name in code for name in fellows if "." in name)
    ):
        return []
    if target and resolve(version, new, found.module) != target:
        return [NewImport.like(found, spell(version, new, target, found.module))]
    return [NewImport.like(found, found.module)]


def _check_clashes(
    version: Version, new: str, present: list[Block], moved: set[str], wanted: list[NewImport]
) -> None:
    def meaning(module: str, name: str) -> tuple[str, str]:
        return resolve(version, new, module) or module, name

    clashes = moved & _bound(present)
    for each in wanted:
        for block in present:
            same = [
                meaning(found.module, found.name) == meaning(each.module, each.name)
                for found in imports(new, version.text(new))
                if found.local == each.local and contains(block.node, found.item)
            ]
            if each.local in block.binds and not (any(same) or (block.imports and not same)):
                clashes.add(each.local)
    if clashes:
        raise AgentError(
            f"`{min(clashes)}` already means something else in {new}. Rename one first."
        )


def _insertion_row(present: list[Block], moved: set[str], needed: set[str], end: int) -> int:
    """Returns how many lines stay above the moved code: it follows what it uses."""
    last = max((i for i, block in enumerate(present) if block.binds & needed), default=-1)
    for block in present[last + 1 :]:
        is_ending = re.match(r"if __name__|module\.exports =|export \{", text_of(block.node))
        if (is_ending or block.reads & moved) and not text_of(block.node).startswith("__all__"):
            return lines_of(block.node).start - 1
    return end


def _write_old(
    version: Version, old: str, blocks: list[Block], going: list[Block], shared: set[str]
) -> Version:
    """Returns the version without the moved code in `old`, nor the imports that only it used."""
    used = _read(block for block in blocks if block not in going) | shared
    going = going + [
        b for b in blocks if b.is_copied and b.binds & _read(going) and not b.binds & used
    ]
    rows = {row for block in going for row in lines_of(block.node)}
    lines = enumerate(split_lines(version.text(old)), 1)
    text = _close_gaps("".join(GONE if row in rows else line for row, line in lines))
    unused = _read(going) - _read(block for block in blocks if block not in going) - shared
    return version.with_text(old, _without_imports(old, text, unused))


def _without_imports(path: str, text: str, unused: set[str]) -> str:
    """Removes the imports of those names at the top level and under `if TYPE_CHECKING`."""
    for_types = [block.node for block in _blocks(path, text) if block.is_for_types]
    changes: dict[Import, list[NewImport]] = {
        found: []
        for found in imports(path, text)
        if found.local.split(".")[0] in unused
        and (found.is_top_level or any(contains(node, found.item) for node in for_types))
        and "noqa" not in split_lines(text)[found.item.start_point[0]]
    }
    edits = statements.replacing_imports(path, text, changes, Style.of(path, text))
    marked = [(start, end, new or GONE * _is_lines(text, start, end)) for start, end, new in edits]
    return _close_gaps(apply(text, marked))


def _is_lines(text: str, start: int, end: int) -> bool:
    data = b"\n" + encode(text)
    return start < end and data[start] == data[end] == ord("\n")


def _close_gaps(marked: str) -> str:
    """Removes the lines marked `GONE`. Of the blank lines on both sides, the longer run stays."""
    marked = re.sub(r"\A\n*(\0\n+)+|(?<=\n)\n*(\0\n+)+\Z", "", marked)
    return re.sub(r"(?<=\n)(\n*)(?:\0\n+)*\0\n(\n*)", lambda m: max(m[1], m[2]), marked)


def _follow_mentions(
    version: Version, users: list[str], old: str, new: str, had: set[str], left: set[str]
) -> Version:
    """Points docs, and strings such as a patch's target, at `new` for what `old` has lost."""
    now = _bound(_blocks(new, version.text(new)))
    lost = had & now - _bound(_blocks(old, version.text(old)))
    named, listed = "|".join(lost) or "(?!)", "|".join(lost | left) or "(?!)"
    for path in users:
        was, text = re.escape(spell(version, path, old, "")), version.text(path)
        member = rf"(?<![\w./]){was}(?=[.:]({named})\b)"
        line = rf"(?<=from ){was}(?= import ({listed})(, ({listed}))*$)"
        module = spell(version, path, new, "")
        followed = importers.substitute(path, text, f"{member}|{line}", module)
        version = version.with_text(path, followed) if followed != text else version
    return version
