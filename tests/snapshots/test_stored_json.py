"""Stored JSON has no schema that migrations track, so a changed key, type or default has to fail here.

Adding a field with a default needs only `pytest --update-snapshots`. Any other change needs a data migration first.
"""

from django.apps import apps
from pydantic import TypeAdapter

from boards.maintenance.backup.archive import Manifest
from crews.common.typed_field import TypedField
from routing.learned.calibration import Calibration


def normalize_schema(schema, definitions):
    """Inline references and drop titles and descriptions, since class names and docstrings are not stored."""
    if isinstance(schema, list):
        return [normalize_schema(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]] | schema
    return {
        keyword: (
            {name: normalize_schema(field, definitions) for name, field in value.items()}
            if keyword == "properties"
            else normalize_schema(value, definitions)
        )
        for keyword, value in schema.items()
        if keyword not in ("$defs", "$ref", "title", "description")
    }


def get_schema(adapter):
    schema = adapter.json_schema()
    return normalize_schema(schema, schema.get("$defs", {}))


def test_json_columns_keep_their_schemas(assert_snapshot):
    schemas = {
        f"{model._meta.db_table}.{field.column}": get_schema(field.adapter)
        for model in apps.get_models()
        for field in model._meta.concrete_fields
        if isinstance(field, TypedField)
    }
    assert_snapshot("json_columns", schemas)


def test_backup_manifest_and_router_calibration_keep_their_schemas(assert_snapshot):
    schemas = {
        "backup_manifest": get_schema(TypeAdapter(Manifest)),
        "calibration": get_schema(TypeAdapter(Calibration)),
    }
    assert_snapshot("json_files", schemas)
