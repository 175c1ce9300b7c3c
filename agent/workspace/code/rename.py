"""Renames an identifier throughout a project.

A name such as `fmt_price` is taken to mean one thing wherever it stands. An ordinary word such as
`total`, or a name that several things have, is followed through scopes and imports instead.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from tree_sitter import Node

from agent.errors import AgentError
from agent.workspace.code import trees
from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import dotted
from agent.workspace.code.references import COMMON_METHODS, References, Target, class_of
from agent.workspace.code.scopes import Name, Role, names
from agent.workspace.code.trees import Edit, enclosing, field_text, is_python, text_of
from agent.workspace.version import Version

RESERVED = re.compile(
    "break|case|catch|class|const|continue|default|delete|do|else|enum|export|extends|false|finally"
    "|for|function|if|import|in|instanceof|let|new|null|return|super|switch|this|throw|true|try"
    "|typeof|var|void|while|with"
)
FILE_SUFFIX = r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|[ch]|cpp|sh|json|md|txt|html|css|ya?ml|toml)\b"
HEADING = re.compile(r"\b(?:class|interface) (\w+)(\([^)]*|[^:{\n]*)")


def rename(version: Version, old: str, new: str, paths: Iterable[str]) -> Version:
    """Returns the version with `old`, which may be qualified, called `new` in those files."""
    qualifier, _, name = re.sub(":+", ".", old.strip().removesuffix("()")).rpartition(".")
    new = new.strip().removesuffix("()").removeprefix(f"{qualifier}.")
    if not name.lstrip("#").replace("$", "_").isidentifier():
        raise AgentError(f"`{old}` is not an identifier. Give a name such as `total`.")
    if name.startswith("#"):  # a private member in JavaScript
        new = "#" + new.lstrip("#")
    if name == new:
        raise AgentError(f"`{old}` already has that name.")
    having = [path for path in version.files if name in version.text(path)]
    target = _find_target(version, having, qualifier, name)
    edits = {
        path: list(_edits(version, path, target, new)) for path in set(paths).intersection(having)
    }
    if not any(edits.values()):
        raise AgentError(f"`{old}` occurs nowhere in the files that may be changed.")
    for path, found in sorted(edits.items()):
        if found:
            _check_new_name(path, version.text(path), found, target, new)
            version = version.with_text(path, trees.apply(version.text(path), found))
    return version


def _find_target(version: Version, paths: list[str], qualifier: str, name: str) -> Target:
    found = {
        (path, each.name.split(".")[-2] if "." in each.name else "")
        for path in paths
        for each in definitions(path, version.text(path))
        if each.name.rpartition(".")[2] == name
    }
    for path in filter(_has_scopes, paths):
        for each in names(path, version.text(path)):
            if each.text == name and (owner := _attribute_owner(each)):
                found.add((path, owner))
    if qualifier:
        chosen = {(path, owner) for path, owner in found if _is_in(path, owner, qualifier)}
        if not chosen and any(map(_has_scopes, paths)):
            raise AgentError(f"`{qualifier}` defines nothing called `{name}`. Try the name alone.")
    else:
        chosen = {(path, owner) for path, owner in found if not owner} or found
    owners = _with_overrides(version, {o for _, o in chosen if o}, {o for _, o in found if o})
    chosen |= {(path, owner) for path, owner in found if owner in owners}
    rivals = frozenset(owner or path for path, owner in found - chosen)
    return Target(name, frozenset(path for path, _ in chosen), frozenset(owners), rivals)


def _with_overrides(version: Version, owners: set[str], definers: set[str]) -> set[str]:
    """Adds the classes whose member overrides one of the owners', or is overridden by it."""
    bases: dict[str, set[str]] = defaultdict(set)
    for path in filter(trees.language_of, version.files) if owners and definers - owners else ():
        for name, heading in HEADING.findall(version.text(path)):
            bases[name].update(re.findall(r"\w+", heading))
    families = []
    for definer in definers:
        family = {definer}
        while more := {base for name in family for base in bases[name]} - family:
            family |= more
        families.append(family & definers)
    while more := {name for family in families if family & owners for name in family} - owners:
        owners = owners | more
    return owners


def _has_scopes(path: str) -> bool:
    return is_python(path) or trees.is_javascript(path)


def _is_in(path: str, owner: str, qualifier: str) -> bool:
    if owner:
        return qualifier.rpartition(".")[2] == owner
    return qualifier == path or f".{dotted(path)}".endswith(f".{qualifier}")


def _attribute_owner(name: Name) -> str:
    """Returns the class that gets an attribute here, by `self.x = ...` or in its body."""
    parent = name.node.parent
    holder = parent.parent if parent else None
    is_assigned = holder and "assignment" in holder.type and holder.named_children[0] == parent
    is_own = is_assigned and field_text(parent, "object") in ("self", "this", "cls")
    is_field = name.role is Role.BINDS and name.place.node.type == "class_definition"
    if is_field:
        return field_text(name.place.node, "name")
    return class_of(name.node) if is_own and name.role is Role.MEMBER else ""


def _word(name: str) -> str:
    """Returns a pattern for the name as a whole word, and not as a file's or a folder's name."""
    return rf"(?:(?<!\w)|(?<=\\[nt])){re.escape(name)}(?![\w$]|{FILE_SUFFIX}(?!\()|/\w)"


def _edits(version: Version, path: str, target: Target, new: str) -> Iterator[Edit]:
    text = version.text(path)
    data = trees.encode(text)
    root = trees.parse(path, text) if trees.language_of(path) else None
    references = References(version, path, target) if _has_scopes(path) else None
    for match in re.finditer(_word(target.name), text):
        start = len(trees.encode(text[: match.start()]))
        end = start + len(trees.encode(target.name))
        node = root.descendant_for_byte_range(start, end) if root else None
        if node and not re.search("string|comment|text|heredoc|regex", node.type):
            is_whole = text_of(node) == target.name or "identifier" not in node.type
            if references is None and is_whole and _is_meant_elsewhere(node, path, target):
                yield start, end, new
        elif not (references and references.is_module_path(start)):
            before = trees.decode(data[data.rfind(b"\n", 0, start) + 1 : start])
            after = text[match.end() : match.end() + 200].partition("\n")[0]
            if _is_mention(before, after, node, target):
                yield start, end, new
    if references:
        yield from references.edits(new)


def _is_meant_elsewhere(node: Node, path: str, target: Target) -> bool:
    """Returns whether an identifier means the target, in a language without scope analysis."""
    if target.is_unmistakable or not target.homes:
        return True
    parent = node.parent
    if not parent or not any(_family(home) == _family(path) for home in target.homes):
        return False
    root, row = enclosing(node, "source_file", "program", "translation_unit"), node.start_point[0]
    around = [
        found
        for found in definitions(path, "\n" * root.start_point[0] + text_of(root) if root else "")
        if row + 1 in found.lines
    ]
    if around and "." in around[-1].name and around[-1].name.split(".")[-2] in target.rivals:
        return False
    function = around[-1] if around and around[-1].kind == "function" else None
    is_called = node.next_sibling is not None and text_of(node.next_sibling).startswith("(")
    if function and not is_called and node.type == "identifier" and root:
        body = text_of(root).split("\n")[max(0, function.lines[0] - 1 - root.start_point[0]) :]
        local = rf"(?<![.>\w]){re.escape(target.name)}\s*(:=|=[^=]|: )"
        return not re.search(local, "\n".join(body[: len(function.lines)]))
    return True


def _family(path: str) -> str | None:
    return "c" if trees.language_of(path) == "cpp" else trees.language_of(path)


def _is_mention(before: str, after: str, node: Node | None, target: Target) -> bool:
    """Returns whether the name in a string, comment or document means the target, by its line."""
    is_quoted = before.endswith(("'", '"')) and after[:1] == before[-1]
    if node and is_quoted and target.homes and "string" in node.type:
        return _is_named_by_string(node, target)
    if before.endswith(("./", "-")) or (
        re.search(r"\bfrom [\w.]*$", before) and " import" in after
    ):
        return False
    stems = {PurePosixPath(home).stem for home in target.homes}
    if target.name in stems and after.startswith(f".{target.name}"):
        return False
    if target.is_unmistakable:
        return True
    if qualifier := re.search(r"(\w+)(\(\))?[.:#]$", before):
        known = {name.lower() for name in target.owners or stems}
        is_patched = bool(node and "patch" in before and not target.rivals)
        is_call = target.owners and after.startswith("(") and target.name not in COMMON_METHODS
        return qualifier[1].lower() in known or is_patched or bool(is_call and not target.rivals)
    is_code = after.startswith("(") and not after.startswith("(s)")
    is_code |= before.count("`") % 2 == 1 or bool(re.search(r"^\W*(from \S+ )?import\b", before))
    is_prose = node is None or "comment" in node.type or text_of(node.prev_sibling) == '"""'
    is_proper = target.name[0].isupper() and re.search(r"[\w,] $", before)
    return is_code or bool(is_prose and is_proper)


def _is_named_by_string(node: Node, target: Target) -> bool:
    """Returns whether a string that is just the name means the target, and is no key of data."""
    string = enclosing(node, "string") or node
    holder = string.parent
    if holder is None:
        return False
    call = field_text(holder.parent, "function")
    statement = text_of(enclosing(holder, "expression_statement"))
    if statement.startswith("__slots__" if target.owners else "__all__") or enclosing(
        holder, "type"
    ):
        return True
    if re.search(r"attr$|patch\.object$|spyOn$|\.(stub|spy|method)$|TypeVar$", call):
        receiver = text_of(holder.named_children[0]).lower()
        return not any(PurePosixPath(rival).stem.lower() in receiver for rival in target.rivals)
    is_key = holder.type.startswith("subscript") or holder.child_by_field_name("key") == string
    is_key |= call.endswith((".get", "getenv", ".pop"))
    return target.is_unmistakable and not is_key


def _check_new_name(path: str, text: str, edits: list[Edit], target: Target, new: str) -> None:
    """Raises `AgentError` if the new name is not allowed in the file, or is taken there."""
    is_script = trees.is_javascript(path)
    is_reserved = is_script and not target.owners and bool(RESERVED.fullmatch(new))
    is_reserved = is_reserved or (is_python(path) and keyword.iskeyword(new))
    plain = new.removeprefix("#" * target.name.startswith("#")).replace("$", "_")
    if is_reserved or not (plain if is_script else new).isidentifier():
        raise AgentError(f"`{new}` can't be used as an identifier. Choose another name.")
    taken = {f"{owner}.{new}" for owner in target.owners} or {new}
    is_taken = path in target.homes and any(each.name in taken for each in definitions(path, text))
    if _has_scopes(path):
        starts = {start for start, _, _ in edits}
        renamed = [name for name in names(path, text) if name.node.start_byte in starts]
        renamed = [name for name in renamed if name.role in (Role.BINDS, Role.READS)]
        for other in (name for name in names(path, text) if name.text == new):
            is_taken |= _attribute_owner(other) in target.owners
            is_taken |= any(_collide(name, other) or _collide(other, name) for name in renamed)
    if is_taken:
        raise AgentError(f"`{new}` already means something else in {path}. Choose another name.")


def _collide(name: Name, other: Name) -> bool:
    """Returns whether `other` would capture `name` if the two were spelled alike."""
    if not {name.role, other.role} <= {Role.BINDS, Role.READS} or other.scope is None:
        return False
    scope = name.place
    while scope is not other.scope and scope is not name.scope and scope.parent:
        scope = scope.parent
    return scope is other.scope and (scope is name.place or scope.node.type != "class_definition")
