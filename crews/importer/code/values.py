"""The values of the static interpreter, and the operations that combine them."""

import ast
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

from crews.importer.project import StaticInstance, UnresolvedValue, flatten_values, get_value_name

Scope = ChainMap[str, Any]
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
MAX_VALUE_LENGTH = 200_000


class CodeTooComplexError(Exception):
    pass


@dataclass(eq=False)
class Definition:
    """A function or a class, with the scope in which it was defined."""

    node: FunctionNode | ast.ClassDef
    scope: Scope
    owner: StaticInstance | None = None  # a method's `self`
    results: list[Any] = field(default_factory=list)  # memoises a call with no arguments, as CrewAI does

    @property
    def name(self) -> str:
        return self.node.name

    def has_decorator(self, decorator: str) -> bool:
        return decorator in map(get_last_identifier, self.node.decorator_list)


def get_last_identifier(node: ast.AST) -> str:
    """Return the last identifier in `node`: `c` for `a.b.c`, `c()` and `c[0]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Call(inner) | ast.Subscript(inner) | ast.Starred(inner) | ast.Await(inner):
            return get_last_identifier(inner)
        case ast.ListComp(generators=[first, *_]):
            return get_last_identifier(first.iter)
    return ""


def merge_branch_values(first: Any, second: Any) -> Any:
    """Merge the values that two branches give a variable. A list keeps the items of both, so that no tool is lost."""
    if first is None or second is None or first is second:
        return second if first is None else first
    are_instances = isinstance(first, StaticInstance) and isinstance(second, StaticInstance)
    if are_instances and first.name == second.name:
        for name, value in second.settings.items():
            first.settings[name] = merge_branch_values(first.settings.get(name), value)
        return first
    if are_instances or isinstance(first, list) or isinstance(second, list):
        first_items = flatten_values(first)
        return concatenate_values(first_items, [item for item in flatten_values(second) if item not in first_items])
    if first == second:
        return first
    return next((value for value in (first, second) if isinstance(value, StaticInstance)), UnresolvedValue(""))


def concatenate_values(left: Any, right: Any) -> Any:
    """Return `left + right`. In a string, an unresolved operand becomes a placeholder."""
    result: Any = UnresolvedValue("")
    if isinstance(left, list) or isinstance(right, list):
        result = [*flatten_values(left), *flatten_values(right)]
    elif isinstance(left, str) or isinstance(right, str):
        result = _format_text_operand(left) + _format_text_operand(right)
    if not isinstance(result, UnresolvedValue) and len(result) > MAX_VALUE_LENGTH:
        raise CodeTooComplexError
    return result


def _format_text_operand(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else f"{{{get_value_name(value) or 'value'}}}"
