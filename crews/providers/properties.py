"""Collects the top-level properties of a tool's JSON Schema."""

from typing import Any

from crews.providers.messages import Json


def get_schema_properties(schema: Json) -> Json:
    """Return the properties of `schema` and its branches. A property of several branches becomes an `anyOf`."""
    branches = (branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema.get(keyword, ()))
    schemas_by_name: dict[str, list[Any]] = {}
    for branch in branches:
        for name, value in get_schema_properties(branch).items() if isinstance(branch, dict) else ():
            if value not in schemas_by_name.setdefault(name, []):
                schemas_by_name[name].append(value)
    branch_properties = {
        name: values[0] if len(values) == 1 else {"anyOf": values} for name, values in schemas_by_name.items()
    }
    return {**branch_properties, **schema.get("properties", {})}
