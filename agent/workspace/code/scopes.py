"""Finds each name in Python or JavaScript code, and the scope that it belongs to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from tree_sitter import Node

from agent.workspace.code.trees import field_text, is_python, parse, text_of


class Role(Enum):
    BINDS = auto()
    READS = auto()
    MEMBER = auto()  # after a dot, or a key of an object or a class
    OTHER = auto()  # a keyword argument, or a part of an import that binds nothing


@dataclass(eq=False)
class Scope:
    node: Node
    parent: "Scope | None" = None
    bound: set[str] = field(default_factory=set)
    inherited: set[str] = field(default_factory=set)  # by `global` or `nonlocal`


@dataclass(frozen=True)
class Name:
    node: Node
    text: str
    role: Role
    place: Scope  # the scope that it is written in

    @property
    def scope(self) -> Scope | None:
        """The scope that binds the name, or None if none does."""
        scope = self.place
        while scope.parent:
            is_visible = scope is self.place or scope.node.type != "class_definition"
            if is_visible and self.text in scope.bound and self.text not in scope.inherited:
                return scope
            scope = scope.parent
        return scope if self.text in scope.bound else None

    @property
    def is_global(self) -> bool:
        """Whether the name is a variable that no function, class or block binds."""
        return self.role in (Role.BINDS, Role.READS) and not (self.scope and self.scope.parent)


@dataclass(frozen=True)
class Rules:
    """A language's node types. `type.field` is one child of such a node, and `type` is any."""

    scopes: frozenset[str]
    binders: frozenset[str]
    patterns: frozenset[str]  # these bind when they are inside a binder
    members: frozenset[str]
    others: frozenset[str]
    outside: frozenset[str]  # these belong to the scope around the one that they are written in


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PYTHON = Rules(
    scopes=_set("""function_definition class_definition lambda generator_expression
        list_comprehension set_comprehension dictionary_comprehension"""),
    binders=_set("""assignment.left augmented_assignment.left for_statement.left for_in_clause.left
        named_expression.name function_definition.name class_definition.name parameters
        lambda_parameters as_pattern_target import_statement import_from_statement.name
        future_import_statement case_pattern type_alias_statement.left
        function_definition.type_parameters class_definition.type_parameters"""),
    patterns=_set("""pattern_list tuple_pattern list_pattern list_splat_pattern tuple list
        dictionary_splat_pattern parenthesized_expression list_splat default_parameter.name
        typed_default_parameter.name typed_parameter. aliased_import.alias dotted_name as_pattern
        splat_pattern keyword_pattern union_pattern dict_pattern.value dict_pattern. type
        type_parameter generic_type constrained_type splat_type"""),
    members=_set("attribute.attribute"),
    others=_set("keyword_argument.name aliased_import.name import_from_statement.module_name"),
    outside=_set("""function_definition.name class_definition.name class_definition.superclasses
        function_definition.return_type default_parameter.value typed_default_parameter.value
        typed_default_parameter.type typed_parameter.type"""),
)
DECLARATIONS = _set("""function_declaration generator_function_declaration class_declaration
    abstract_class_declaration interface_declaration type_alias_declaration function_signature""")
FUNCTIONS = _set("""function_declaration generator_function_declaration function_expression
    generator_function arrow_function method_definition class_static_block""")
JAVASCRIPT = Rules(
    scopes=DECLARATIONS
    | FUNCTIONS
    | _set("""statement_block for_statement for_in_statement catch_clause class function_type
        method_signature abstract_method_signature"""),
    binders=frozenset(f"{node}.name" for node in DECLARATIONS | FUNCTIONS)
    | _set("""variable_declarator.name formal_parameters arrow_function.parameter class.name
        catch_clause.parameter for_in_statement.left import_clause enum_declaration.name
        type_parameter.name"""),
    patterns=_set("""object_pattern array_pattern rest_pattern pair_pattern.value
        assignment_pattern.left object_assignment_pattern.left required_parameter.pattern
        optional_parameter.pattern named_imports namespace_import import_specifier"""),
    members=_set("nested_type_identifier.name"),
    others=_set("export_specifier.alias namespace_export jsx_namespace_name"),
    outside=frozenset(f"{node}.name" for node in DECLARATIONS),
)


def names(path: str, text: str) -> tuple[Name, ...]:
    """Returns every name in a Python, JavaScript or TypeScript file, in the order of the text."""
    return _names(parse(path, text), PYTHON if is_python(path) else JAVASCRIPT)


@lru_cache(maxsize=32)  # by the tree and not the text, as nodes of two parses are never equal
def _names(root: Node, rules: Rules) -> tuple[Name, ...]:
    module, found = Scope(root), []
    stack = [(root, Role.READS, module)]
    while stack:
        node, role, scope = stack.pop()
        if node.type.endswith(("identifier", "identifier_pattern")) and not node.child_count:
            if node.type in ("property_identifier", "private_property_identifier"):
                role = Role.MEMBER
            elif node.type == "statement_identifier":
                role = Role.OTHER
            found.append(Name(node, text_of(node), role, scope))
            if role is Role.BINDS:
                scope.bound.add(text_of(node))
        elif node.type in ("global_statement", "nonlocal_statement"):
            scope.inherited.update(map(text_of, node.named_children))
            module.bound.update(scope.inherited if node.type == "global_statement" else ())
        inner = Scope(node, scope) if node.type in rules.scopes else scope
        stack += reversed(list(_children(node, role, inner, rules)))
    return tuple(found)


def _children(
    node: Node, role: Role, scope: Scope, rules: Rules
) -> Iterator[tuple[Node, Role, Scope]]:
    for index, child in enumerate(node.named_children):
        place = f"{node.type}.{node.field_name_for_named_child(index) or ''}"
        keys = (node.type, place)
        if place in rules.members:
            inner = Role.MEMBER
        elif role is Role.OTHER or not rules.others.isdisjoint(keys) or _is_foreign(node, index):
            inner = Role.OTHER
        elif not rules.binders.isdisjoint(keys) or (
            role is Role.BINDS and not rules.patterns.isdisjoint(keys)
        ):
            inner = Role.READS if _is_value_pattern(node, child) else Role.BINDS
        else:
            inner = Role.READS
        yield child, inner, _scope_of(node, place, scope, rules)


def _is_foreign(node: Node, index: int) -> bool:
    """Returns whether a child names something of another module or object, and no variable."""
    match node.type:
        case "dotted_name":
            return index > 0
        case "keyword_pattern":
            return index == 0
        case "import_specifier":
            return index == 0 and bool(field_text(node, "alias"))
        case "export_statement":
            return bool(field_text(node, "source"))
    return False


def _is_value_pattern(node: Node, child: Node) -> bool:
    """Returns whether the child is a dotted constant in a `case`, such as `Color.RED`."""
    is_dotted = child.type == "dotted_name" and child.child_count > 1
    return is_dotted and node.type.endswith("_pattern")


def _scope_of(node: Node, place: str, scope: Scope, rules: Rules) -> Scope:
    if place in rules.outside:
        return scope.parent or scope
    declaration = node.parent if place == "variable_declarator.name" else None
    is_var = declaration is not None and declaration.type == "variable_declaration"
    if is_var or (place == "for_in_statement.left" and field_text(node, "kind") == "var"):
        while scope.parent and scope.node.type not in FUNCTIONS:
            scope = scope.parent
    while place == "named_expression.name" and scope.parent and "def" not in scope.node.type:
        scope = scope.parent
    return scope
