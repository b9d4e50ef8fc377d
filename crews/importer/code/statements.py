"""A static interpreter for a project's assignments, functions and imports. It never executes the project's code."""

import ast
import warnings
from pathlib import PurePosixPath
from typing import Any

from crews.importer.code.expressions import COMPONENT_CLASSES, ExpressionEvaluator
from crews.importer.code.values import (
    Definition,
    FunctionNode,
    Scope,
    concatenate_values,
    get_last_identifier,
    merge_branch_values,
)
from crews.importer.files import ProjectFiles, get_file_content
from crews.importer.project import CrewAIProject, StaticInstance, UnresolvedValue
from crews.providers.messages import Json

_RETURN_VALUE_KEY = "return"  # a keyword, so no variable has this name


def find_component_calls(node: ast.AST) -> list[ast.Call]:
    return [
        child
        for child in ast.walk(node)
        if isinstance(child, ast.Call) and get_last_identifier(child.func) in COMPONENT_CLASSES
    ]


class StaticInterpreter(ExpressionEvaluator):
    def __init__(self, project: CrewAIProject, files: ProjectFiles) -> None:
        super().__init__(project)
        self.files = files
        self.trees: dict[PurePosixPath, ast.Module] = {}
        self._modules: dict[PurePosixPath, Scope] = {}
        self._active_definitions: set[ast.AST] = set()

    def load_module(self, path: PurePosixPath) -> Scope:
        """Interpret the module at `path` once, and return its global scope."""
        if path not in self._modules:
            self._modules[path] = Scope()
            with warnings.catch_warnings(action="ignore"):
                self.trees[path] = ast.parse(get_file_content(self.files, path), str(path))
            self._evaluate_statements(self.trees[path].body, self._modules[path])
        return self._modules[path]

    def call_definition(self, definition: Definition, arguments: list[Any], settings: Json) -> Any:
        """Interpret a call to a function or class, with `settings` as its keyword arguments, and return the result."""
        node = definition.node
        has_no_arguments = not (arguments or settings)
        if node in self._active_definitions or definition.has_decorator("tool"):
            return UnresolvedValue(definition.name)
        if has_no_arguments and definition.results:
            return definition.results[0]
        self._active_definitions.add(node)
        if isinstance(node, ast.ClassDef):
            result = self._create_instance(node, definition, arguments, settings)
        else:
            result = self._evaluate_function(node, definition, arguments, settings)
        self._active_definitions.remove(node)
        if has_no_arguments:
            definition.results.append(result)
        return result

    def _evaluate_function(
        self, node: FunctionNode, definition: Definition, arguments: list[Any], settings: Json
    ) -> Any:
        names = [argument.arg for argument in node.args.args]
        parameters: Json = {name: UnresolvedValue(name) for name in names}
        for name, default in zip(reversed(names), reversed(node.args.defaults), strict=False):
            parameters[name] = self.evaluate_expression(default, definition.scope)
        if definition.owner and not definition.has_decorator("staticmethod"):
            arguments = [definition.owner, *arguments]
        if node.args.kwarg:
            parameters[node.args.kwarg.arg] = {
                name: argument for name, argument in settings.items() if name not in names
            }
        scope = definition.scope.new_child(
            parameters | dict(zip(names, arguments, strict=False)) | settings | {_RETURN_VALUE_KEY: None}
        )
        self._evaluate_statements(node.body, scope)
        if isinstance(result := scope[_RETURN_VALUE_KEY], StaticInstance) and (not result.label or node.decorator_list):
            result.label = node.name
        return result

    def _create_instance(
        self, node: ast.ClassDef, definition: Definition, arguments: list[Any], settings: Json
    ) -> StaticInstance:
        if not (find_component_calls(node) or definition.has_decorator("CrewBase")):
            return self.create_object(node.name, arguments, settings)
        members = definition.scope.new_child()
        self._evaluate_statements(node.body, members)
        instance = StaticInstance(node.name, members.maps[0])  # type: ignore[arg-type]
        definitions = (member for member in instance.settings.values() if isinstance(member, Definition))
        methods = [member for member in definitions if member.scope is members]
        for method in methods:
            method.scope = definition.scope
            method.owner = instance
        if isinstance(initializer := instance.settings.get("__init__"), Definition):
            self.call_definition(initializer, arguments, settings)
        if definition.has_decorator("CrewBase"):
            for kind in ("agent", "task"):
                instance.settings[f"{kind}s"] = [
                    self.call_definition(member, [], {}) for member in methods if member.has_decorator(kind)
                ]
        return instance

    def _evaluate_statements(self, body: list[ast.stmt], scope: Scope, is_certain: bool = True) -> None:
        """Interpret `body` in `scope`.

        If not `is_certain`, it is a branch, so assignments merge with earlier values.
        """
        for statement in body:
            match statement:
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    scope[statement.name] = Definition(statement, scope)
                case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign_target(target, self.evaluate_expression(value, scope), scope, is_certain)
                case ast.AugAssign(target, ast.Add(), value):
                    operands = self.evaluate_expression(target, scope), self.evaluate_expression(value, scope)
                    self._assign_target(target, concatenate_values(*operands), scope, is_certain=True)
                case ast.Return(ast.expr() as value):
                    scope[_RETURN_VALUE_KEY] = merge_branch_values(
                        scope.get(_RETURN_VALUE_KEY), self.evaluate_expression(value, scope)
                    )
                case ast.Expr(value):
                    self.evaluate_expression(value, scope)
                case ast.ImportFrom(module, names):
                    self._import_names(module or "", names, scope)
                case ast.With() | ast.AsyncWith():
                    self._evaluate_statements(statement.body, scope, is_certain)
                case ast.If() | ast.For() | ast.While():
                    self._evaluate_statements([*statement.body, *statement.orelse], scope, is_certain=False)
                case ast.Try():
                    handler_statements = [child for handler in statement.handlers for child in handler.body]
                    self._evaluate_statements(
                        [*statement.body, *handler_statements, *statement.orelse], scope, is_certain=False
                    )

    def _assign_target(self, target: ast.expr, value: Any, scope: Scope, is_certain: bool) -> None:
        name = get_last_identifier(target)
        namespace: Any = scope.maps[0] if isinstance(target, ast.Name) else None
        if isinstance(target, ast.Attribute) and isinstance(
            owner := self.evaluate_expression(target.value, scope), StaticInstance
        ):
            namespace = owner.settings
        elif isinstance(target, ast.Subscript) and isinstance(
            key := self.evaluate_expression(target.slice, scope), str
        ):
            namespace, name = self.evaluate_expression(target.value, scope), key
        if isinstance(value, StaticInstance):
            value.label = value.label or name
        if isinstance(namespace, dict):
            value = value if is_certain else merge_branch_values(namespace.get(name), value)
            namespace[name] = UnresolvedValue(name) if isinstance(value, UnresolvedValue) else value
        elif name == "tools":
            self.has_lost_tools = True

    def _import_names(self, module: str, names: list[ast.alias], scope: Scope) -> None:
        """Bind `names` in `scope`, from the project's file that best matches `module`.

        Library imports stay unresolved.
        """
        module_parts = PurePosixPath(*module.split(".")).parts
        stem = "".join(module_parts[-1:])
        candidate_paths = [path for path in self.files if path.suffix == ".py" and path.stem == stem]
        is_library = module == "crewai" or module.startswith(("crewai.", "crewai_tools", "langchain"))
        exported = Scope()
        if candidate_paths and not is_library:
            exported = self.load_module(max(candidate_paths, key=lambda path: len({*path.parts} & {*module_parts})))
        for alias in names:
            if alias.name == "*":
                scope.update(exported)
            else:
                scope[alias.asname or alias.name] = exported.get(alias.name, UnresolvedValue(alias.name))
