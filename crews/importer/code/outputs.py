"""Builds the JSON Schema of a Pydantic class from its annotations. An unknown type allows any value."""

import ast
from typing import Any

from crews.importer.code.values import Definition, get_last_identifier
from crews.providers.messages import Json

MAX_SCHEMA_DEPTH = 4
_JSON_TYPES_BY_ANNOTATION = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
}


def build_model_schema(model: Any, depth: int = 0) -> Json:
    """Return the JSON Schema of `model`, or an empty dict if it is not the definition of a Pydantic class."""
    if not (isinstance(model, Definition) and isinstance(model.node, ast.ClassDef)) or depth > MAX_SCHEMA_DEPTH:
        return {}
    bases = [build_model_schema(model.scope.get(get_last_identifier(base)), depth + 1) for base in model.node.bases]
    if "BaseModel" not in map(get_last_identifier, model.node.bases) and not any(bases):
        return {}
    properties = {
        name: property_schema for base in bases for name, property_schema in base.get("properties", {}).items()
    }
    required = [name for base in bases for name in base.get("required", ())]
    for statement in model.node.body:
        if not isinstance(statement, ast.AnnAssign):
            continue
        name = get_last_identifier(statement.target)
        if name.startswith(("_", "model_config")):
            continue
        schema = _build_annotation_schema(statement.annotation, model, depth)
        properties[name] = schema | _extract_field_description(statement.value)
        if not _has_default(statement.value) and name not in required:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _build_annotation_schema(node: ast.expr, model: Definition, depth: int) -> Json:
    name = get_last_identifier(node)
    match name.lower(), node:
        case _, ast.Constant(None):
            return {"type": "null"}
        case _, ast.BinOp(left, ast.BitOr(), right):
            return {
                "anyOf": [_build_annotation_schema(left, model, depth), _build_annotation_schema(right, model, depth)]
            }
        case "optional", ast.Subscript(_, inner):
            return {"anyOf": [_build_annotation_schema(inner, model, depth), {"type": "null"}]}
        case "list", ast.Subscript(_, inner):
            return {"type": "array", "items": _build_annotation_schema(inner, model, depth)}
        case "literal", ast.Subscript(_, ast.Tuple(options)):
            values = [option.value for option in options if isinstance(option, ast.Constant)]
            is_literal = len(values) == len(options) and all(isinstance(option, str | int) for option in values)
            return {"enum": values} if is_literal else {}
        case type_name, _ if type_name in _JSON_TYPES_BY_ANNOTATION:
            return {"type": _JSON_TYPES_BY_ANNOTATION[type_name]}
    inner_model = model.scope.get(name)
    return {} if inner_model is model else build_model_schema(inner_model, depth + 1)


def _extract_field_description(default: ast.expr | None) -> Json:
    for keyword in default.keywords if isinstance(default, ast.Call) else ():
        if keyword.arg == "description" and isinstance(keyword.value, ast.Constant):
            return {"description": str(keyword.value.value)}
    return {}


def _has_default(default: ast.expr | None) -> bool:
    if not (isinstance(default, ast.Call) and get_last_identifier(default) == "Field"):
        return default is not None
    is_positional = any(ast.unparse(argument) != "..." for argument in default.args)
    return is_positional or any(keyword.arg in ("default", "default_factory") for keyword in default.keywords)
