"""Evaluates Python expressions statically. Whatever the source does not determine becomes an `UnresolvedValue`."""

import ast
import textwrap
from abc import ABC, abstractmethod
from functools import reduce
from typing import Any

from crews.importer.code.values import (
    CodeTooComplexError,
    Definition,
    Scope,
    concatenate_values,
    get_last_identifier,
    merge_branch_values,
)
from crews.importer.project import (
    UNRESOLVED_TOOLS,
    CrewAIProject,
    StaticInstance,
    UnresolvedValue,
    flatten_values,
    get_value_name,
)
from crews.providers.messages import Json

MAX_EVALUATION_STEPS = 200_000
COMPONENT_CLASSES = ("Agent", "Task", "ConditionalTask", "Crew")


class ExpressionEvaluator(ABC):
    def __init__(self, project: CrewAIProject) -> None:
        self.project = project
        self.components: list[StaticInstance] = []  # every agent, task and crew
        self.evaluated_calls: set[ast.Call] = set()  # the calls that constructed them
        self.has_lost_tools = False  # tools were assigned to an unresolved object
        self._step_count = 0

    @abstractmethod
    def call_definition(self, definition: Definition, arguments: list[Any], settings: Json) -> Any: ...

    def evaluate_expression(self, node: ast.expr, scope: Scope) -> Any:
        self._step_count += 1
        if self._step_count > MAX_EVALUATION_STEPS:
            raise CodeTooComplexError
        match node:
            case ast.Constant(str() | int() | float() | None as constant):
                return constant
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return concatenate_values([], [self.evaluate_expression(item, scope) for item in items])
            case ast.Dict(keys, values):
                names = [key and get_value_name(self.evaluate_expression(key, scope)) for key in keys]
                return self._evaluate_mapping(names, values, scope)
            case ast.Starred(inner) | ast.Await(inner) | ast.FormattedValue(inner):
                return self.evaluate_expression(inner, scope)
            case ast.JoinedStr(parts):
                return reduce(concatenate_values, (self.evaluate_expression(part, scope) for part in parts), "")
            case ast.BinOp(left, ast.Add(), right):
                return concatenate_values(self.evaluate_expression(left, scope), self.evaluate_expression(right, scope))
            case ast.IfExp(_, first, second) | ast.BoolOp(_, [first, second]):
                return merge_branch_values(
                    self.evaluate_expression(first, scope), self.evaluate_expression(second, scope)
                )
            case ast.Attribute(owner, name):
                return self._get_attribute(self.evaluate_expression(owner, scope), name)
            case ast.Subscript(owner, key):
                return self._get_item(owner, self.evaluate_expression(key, scope), scope)
            case ast.Call():
                return self._evaluate_call(node, scope)
        return UnresolvedValue(get_last_identifier(node))

    def _evaluate_mapping(self, keys: list[Any], values: list[ast.expr], scope: Scope) -> Json:
        """Evaluate a dict or keyword arguments. A key of None is `**`, which may contain tools if it is unresolved."""
        mapping: Json = {}
        for key, value_node in zip(keys, values, strict=True):
            value = self.evaluate_expression(value_node, scope)
            if key is not None:
                mapping[key] = value
            elif isinstance(value, dict):
                mapping |= value
            else:
                mapping.setdefault("tools", [UNRESOLVED_TOOLS])
        return mapping

    def _get_attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, StaticInstance):
            return UnresolvedValue(name)
        if name == "tools" and owner.name in COMPONENT_CLASSES:
            config = owner.settings.get("config")
            tools = owner.settings.get(name, isinstance(config, dict) and config.get(name))
            owner.settings[name] = flatten_values(tools or [])
        value = owner.settings.get(name, UnresolvedValue(name))
        is_property = isinstance(value, Definition) and value.has_decorator("property")
        return self.call_definition(value, [], {}) if is_property else value

    def _get_item(self, node: ast.expr, key: Any, scope: Scope) -> Any:
        """Evaluate `node[key]`. If `node` is not a known dict, assume that it is the agents' or the tasks' YAML."""
        owner = self.evaluate_expression(node, scope)
        agents = self.project.agents
        tasks = self.project.tasks
        if not isinstance(key, str):
            return UnresolvedValue(get_last_identifier(node))
        if isinstance(owner, dict) and owner:
            return owner.get(key, UnresolvedValue(key))
        source = ast.unparse(node).lower()
        if "tool" in source:
            return UnresolvedValue(key)
        return (agents | tasks if "task" in source else tasks | agents).get(key, UnresolvedValue(key))

    def _evaluate_call(self, node: ast.Call, scope: Scope) -> Any:
        arguments = [self.evaluate_expression(argument, scope) for argument in node.args]
        settings = self._evaluate_mapping(
            [argument.arg for argument in node.keywords], [argument.value for argument in node.keywords], scope
        )
        if isinstance(node.func, ast.Attribute):
            owner = self.evaluate_expression(node.func.value, scope)
            match owner, node.func.attr, arguments:
                case list(), "append" | "extend" | "insert", [*_, added]:
                    owner[:] = concatenate_values(owner, flatten_values(added))
                    return None
                case UnresolvedValue("tools"), "append" | "extend" | "insert", _:
                    self.has_lost_tools = True
                case str(), "strip" | "format", _:
                    return owner
                case list() | dict(), "copy", []:
                    return owner.copy()
                case _, "get", [key, *default]:
                    value = self._get_item(node.func.value, key, scope)
                    is_absent = isinstance(owner, dict) and isinstance(value, UnresolvedValue)
                    return next(iter(default), None) if is_absent else value
            target = self._get_attribute(owner, node.func.attr)
        else:
            target = self.evaluate_expression(node.func, scope)
        if isinstance(target, Definition):
            return self.call_definition(target, arguments, settings)
        match get_value_name(target), arguments:
            case "dedent", [str(text)]:
                return textwrap.dedent(text)
            case "list" | "dict", [list() | dict() as container]:
                return container.copy()
        self.evaluated_calls.add(node)
        return self.create_object(get_value_name(target), arguments, settings)

    def create_object(self, name: str, arguments: list[Any], settings: Json) -> StaticInstance:
        """Return an instance of the class `name`.

        A subclass or factory of `Agent` or `Task` is recognised by its `config`.
        """
        config = settings.get("config")
        if name == "ConditionalTask" or any(config is entry for entry in self.project.tasks.values()):
            name = "Task"
        elif any(config is entry for entry in self.project.agents.values()):
            name = "Agent"
        instance = StaticInstance(name, settings, arguments)
        if name in COMPONENT_CLASSES:
            self.components.append(instance)
        return instance
