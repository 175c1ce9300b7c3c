"""Renames an identifier throughout a project.

A name such as `fmt_price` is taken to mean one thing wherever it stands. An ordinary word such as
`total`, or a name that several things have, is followed through scopes and imports instead.
"""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tree_sitter import Node

from agent.errors import AgentError
from agent.workspace.code import trees
from agent.workspace.code.definitions import definitions
from agent.workspace.code.modules import Import, dotted, imports, resolve, whole_module
from agent.workspace.code.scopes import Name, Role, names
from agent.workspace.code.trees import Edit, enclosing, field_text, is_python, text_of
from agent.workspace.version import Version

RESERVED = re.compile(
    "break|case|catch|class|const|continue|default|delete|do|else|enum|export|extends|false|finally"
    "|for|function|if|import|in|instanceof|let|new|null|return|super|switch|this|throw|true|try"
    "|typeof|var|void|while|with"
)
# A call of one of these may well be on a list or a string, so its receiver must be recognised.
COMMON_METHODS = {
    *(name for kind in (str, list, dict, set) for name in dir(kind)),
    *("close", "delete", "filter", "has", "length", "map", "push", "read", "set", "size", "write"),
}
FILE_SUFFIX = r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|[ch]|cpp|sh|json|md|txt|html|css|ya?ml|toml)\b"
CLASSES = ("class_definition", "class_declaration", "abstract_class_declaration", "class")


@dataclass(frozen=True)
class Target:
    """What is being renamed."""

    name: str
    homes: frozenset[str]  # the files that define it; none for a variable or an attribute
    owners: frozenset[str]  # the classes that it is a member of
    rivals: frozenset[str]  # the other classes and files that define something of the same name

    @property
    def is_unmistakable(self) -> bool:
        return not self.rivals and bool(re.search(r"_|[a-z][A-Z]|[A-Z]{2}[a-z]", self.name))


def rename(version: Version, old: str, new: str, paths: Iterable[str]) -> Version:
    """Returns the version with `old`, which may be qualified, called `new` in those files."""
    qualifier, _, name = old.strip().removesuffix("()").replace("::", ".").rpartition(".")
    new = new.strip().removesuffix("()").removeprefix(f"{qualifier}.")
    if not name.replace("$", "_").isidentifier():
        raise AgentError(f"`{old}` is not an identifier. Give a name such as `total`.")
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
            raise AgentError(f"`{qualifier}` defines nothing called `{name}`.")
    else:
        chosen = {(path, owner) for path, owner in found if not owner} or found
    owners = {owner for _, owner in chosen if owner}
    for _ in range(3):  # An override in a subclass keeps the name of the method that it overrides.
        for path, owner in sorted(found - chosen) if owners else ():
            heading = (
                rf"class {re.escape(owner)}\b[^:{{\n]*\b({'|'.join(map(re.escape, owners))})\b"
            )
            if owner and re.search(heading, version.text(path)):
                chosen.add((path, owner))
                owners.add(owner)
    rivals = frozenset(owner or path for path, owner in found - chosen)
    return Target(name, frozenset(path for path, _ in chosen), frozenset(owners), rivals)


def _has_scopes(path: str) -> bool:
    return is_python(path) or trees.is_javascript(path)


def _is_in(path: str, owner: str, qualifier: str) -> bool:
    if owner:
        return qualifier.rpartition(".")[2] == owner
    return qualifier == path or f".{dotted(path)}".endswith(f".{qualifier}")


def _class_of(node: Node) -> str:
    return field_text(enclosing(node, *CLASSES), "name")


def _attribute_owner(name: Name) -> str:
    """Returns the class that gets an attribute here, by `self.x = ...` or in its body."""
    parent = name.node.parent
    holder = parent.parent if parent else None
    is_assigned = holder and "assignment" in holder.type and holder.named_children[0] == parent
    is_own = is_assigned and field_text(parent, "object") in ("self", "this", "cls")
    is_field = name.role is Role.BINDS and name.place.node.type == "class_definition"
    if is_field:
        return field_text(name.place.node, "name")
    return _class_of(name.node) if is_own and name.role is Role.MEMBER else ""


def _word(name: str) -> str:
    """Returns a pattern for the name as a whole word, and not as a file's or a folder's name."""
    return rf"(?:(?<!\w)|(?<=\\[nt])){re.escape(name)}(?![\w$]|{FILE_SUFFIX}(?!\()|/\w)"


def _edits(version: Version, path: str, target: Target, new: str) -> Iterator[Edit]:
    text = version.text(path)
    data = trees.encode(text)
    root = trees.parse(path, text) if trees.language_of(path) else None
    usage = _Usage(version, path, target) if _has_scopes(path) else None
    for match in re.finditer(_word(target.name), text):
        start = len(trees.encode(text[: match.start()]))
        end = start + len(trees.encode(target.name))
        node = root.descendant_for_byte_range(start, end) if root else None
        if node and not re.search("string|comment|text|heredoc|regex", node.type):
            is_whole = text_of(node) == target.name or "identifier" not in node.type
            if usage is None and is_whole and _is_meant_elsewhere(node, path, target):
                yield start, end, new
        elif not (usage and usage.is_module_path(start)):
            before = trees.decode(data[data.rfind(b"\n", 0, start) + 1 : start])
            after = text[match.end() : match.end() + 200].partition("\n")[0]
            if _is_mention(before, after, node, target):
                yield start, end, new
    if usage:
        yield from usage.edits(new)


def _is_meant_elsewhere(node: Node, path: str, target: Target) -> bool:
    """Judges an identifier in a language whose scopes are not followed."""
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
    """Judges the name in a string, a comment or a document, given the rest of its line."""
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
        return qualifier[1].lower() in known or is_patched
    is_code = after.startswith("(") and not after.startswith("(s)")
    is_code |= before.count("`") % 2 == 1 or bool(re.search(r"^\W*(from \S+ )?import\b", before))
    is_prose = node is None or "comment" in node.type or text_of(node.prev_sibling) == '"""'
    is_proper = target.name[0].isupper() and re.search(r"[a-z,] $", before)
    return is_code or bool(is_prose and is_proper)


def _is_named_by_string(node: Node, target: Target) -> bool:
    """Judges a string that is just the name. A key of some data must stay as it is."""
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


class _Usage:
    """Tells which names in one Python or JavaScript file mean the target."""

    def __init__(self, version: Version, path: str, target: Target) -> None:
        self.version, self.path, self.target = version, path, target
        self.text = version.text(path)
        self.imports = imports(path, self.text)
        self.names = [name for name in names(path, self.text) if name.text == target.name]

    def is_module_path(self, byte: int) -> bool:
        return any(each.source.start_byte <= byte < each.source.end_byte for each in self.imports)

    def edits(self, new: str) -> Iterator[Edit]:
        for name in self.names:
            if self.is_module_path(name.node.start_byte):
                continue
            is_variable = self._is_meant(name)
            if not name.node.type.startswith("shorthand"):
                yield from [trees.replacing(name.node, new)] if is_variable else []
                continue
            # In `{ total }`, one word is both a key and a variable.
            is_key = self._is_meant_key(name.node, is_variable)
            key, value = new if is_key else name.text, new if is_variable else name.text
            if is_key or is_variable:
                yield trees.replacing(name.node, new if key == value else f"{key}: {value}")

    def _is_meant(self, name: Name) -> bool:
        target, node = self.target, name.node
        for each in self.imports:
            if trees.contains(each.item, node) and each.local:
                is_alias = node.start_byte != each.item.start_byte and each.local != each.name
                return self._takes_target(each) and not is_alias if target.homes else True
        if name.role is Role.MEMBER:
            return self._is_meant_member(node)
        if not target.homes or self._is_fixture():
            return True
        if name.role is Role.OTHER:
            callee = field_text(enclosing(node, "call"), "function").rpartition(".")[2]
            return target.is_unmistakable or (callee in target.owners and self._is_field())
        return self._is_meant_variable(name)

    def _is_meant_variable(self, name: Name) -> bool:
        target, scope = self.target, name.scope
        for each in self.imports:
            if each.local == name.text and any(
                other.scope is scope and trees.contains(each.item, other.node)
                for other in self.names
                if other.role is Role.BINDS
            ):
                return each.name in (each.local, "default", "") and self._takes_target(each)
        if target.is_unmistakable:
            return True
        if target.owners:
            if scope is None or scope.node.type != "class_definition":
                return False
            return field_text(scope.node, "name") in target.owners
        if scope is None:
            has_star = any(each.name == "*" and self._is_ours(each) for each in self.imports)
            return has_star or not (is_python(self.path) or hasattr(builtins, name.text))
        return name.is_global and self.path in target.homes

    def _is_ours(self, found: Import) -> bool:
        """Returns whether an import is from a module that may have the target."""
        source = resolve(self.version, self.path, found.module)
        if source is None:  # It may be the project's own under an alias, such as `@/cart`.
            last = re.split(r"[./]", found.module)[-1]
            is_alike = any(PurePosixPath(home).stem == last for home in self.target.homes)
            return is_alike and last != found.module
        return source not in self.target.rivals

    def _takes_target(self, found: Import) -> bool:
        module = whole_module(self.version, self.path, found)
        if self.target.owners:
            return False
        if is_python(self.path) and module:
            # A package may hide its module behind a function of the same name.
            package = resolve(self.version, self.path, found.module) or self.path
            hiding = imports(package, self.version.text(package)) if found.name else ()
            return any(each.local == found.name and each.module.strip(".") for each in hiding)
        if module:
            default = (
                rf"(export default|module\.exports =)( async| function| class)* {found.local}\b"
            )
            return module in self.target.homes and bool(
                re.search(default, self.version.text(module))
            )
        return self._is_ours(found)

    def _is_meant_key(self, node: Node, is_variable: bool) -> bool:
        if self.target.is_unmistakable or not self.target.homes:
            return True
        if any(trees.contains(each.item, node) for each in self.imports):
            return is_variable
        holder = node.parent.parent if node.parent else None
        if holder and (value := holder.child_by_field_name("value")) and value != node.parent:
            return self._has_target(text_of(value), node)
        is_exported = field_text(holder, "left") == "module.exports"
        return is_exported and is_variable

    def _is_meant_member(self, node: Node) -> bool:
        parent = node.parent
        receiver = field_text(parent, "object") or field_text(parent, "module")
        if receiver:
            return self._has_target(receiver, node)
        if parent and parent.type.endswith(("_definition", "_signature")) and _class_of(node):
            return self.target.is_unmistakable or _class_of(node) in self.target.owners
        return self._is_meant_key(parent or node, self.path in self.target.homes)

    def _has_target(self, receiver: str, node: Node) -> bool:
        """Returns whether `receiver.name` means the target."""
        target = self.target
        for each in self.imports:
            if each.local == receiver or receiver == f"require({text_of(each.source)})":
                if module := whole_module(self.version, self.path, each):
                    if not target.owners or is_python(self.path):
                        return not target.owners and module not in target.rivals
                elif not resolve(self.version, self.path, each.module):
                    return self._is_ours(each)
        if target.is_unmistakable or not target.homes:
            return True
        if not target.owners:
            is_export = receiver in ("exports", "module.exports") and self.path in target.homes
            return is_export or any(f".{dotted(h)}".endswith(f".{receiver}") for h in target.homes)
        return self._is_instance(receiver, node)

    def _is_instance(self, receiver: str, node: Node) -> bool:
        """Guesses whether the receiver is of a class that has the target, from how it is made."""
        target = self.target
        classes = "|".join(map(re.escape, target.owners | target.rivals))
        if receiver in ("self", "cls", "this", "super", "super()"):
            return _class_of(node) not in target.rivals
        above = trees.decode(trees.encode(self.text)[: node.start_byte])
        made = rf"(?<![\w.]){re.escape(receiver)}\s*[=:]\s*(?:new |['\"])?(?:\w+\.)?({classes})\b"
        clues = re.findall(made, above) or re.findall(f"(?i)({classes})(?![a-z])[^.]*$", receiver)
        if clues:
            return clues[-1].lower() in map(str.lower, target.owners)
        mentioned = set(re.findall(rf"\b(?:{classes})\b", self.text))
        is_rivals = bool(mentioned) and mentioned <= target.rivals
        is_in_rival = _class_of(node) in target.rivals and receiver == "other"
        return not (is_rivals or is_in_rival or target.name in COMMON_METHODS)

    def _homes_match(self, pattern: str) -> bool:
        return any(re.search(pattern, self.version.text(home)) for home in self.target.homes)

    def _is_fixture(self) -> bool:
        """Returns whether the target is a pytest fixture, which parameters ask for by its name."""
        return self._homes_match(rf"@.*fixture.*\n\s*(async )?def {re.escape(self.target.name)}\(")

    def _is_field(self) -> bool:
        """Returns whether the target is a field, which a dataclass takes as a keyword."""
        return self._homes_match(rf"\n[ \t]+{re.escape(self.target.name)}: .*[^,]\n")


def _check_new_name(path: str, text: str, edits: list[Edit], target: Target, new: str) -> None:
    """Raises `AgentError` if the new name is not allowed in the file, or is taken there."""
    is_script = trees.is_javascript(path)
    is_reserved = is_script and not target.owners and bool(RESERVED.fullmatch(new))
    is_reserved = is_reserved or (is_python(path) and keyword.iskeyword(new))
    if is_reserved or not new.replace("$", "$" if is_python(path) else "_").isidentifier():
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
