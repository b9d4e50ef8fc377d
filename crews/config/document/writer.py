"""Writing plain data as YAML that parsers of versions 1.1 and 1.2 read identically."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from crews.common.exact_json import ExactFloat
from crews.config.document.comments import insert_comments
from crews.config.document.parser import MAX_DOCUMENT_BYTES
from crews.config.document.source_map import CURLY_QUOTES, YAML_TAG_PREFIX, Comments
from crews.providers.messages import Json

_YAML_1_1 = VersionedResolver(version=(1, 1))


def dump_yaml(data: Json, comments: Comments | None = None) -> str:
    yaml = YAML()
    yaml.representer.add_representer(ExactFloat, _represent_decimal)
    yaml.width = MAX_DOCUMENT_BYTES  # a folded line is harder to edit, and ruamel can lose a space at the fold
    yaml.indent(mapping=2, sequence=4, offset=2)
    stream = io.StringIO()
    yaml.dump(_apply_scalar_styles(data), stream)
    return insert_comments(stream.getvalue(), comments) if comments else stream.getvalue()


def _represent_decimal(representer: Any, number: ExactFloat) -> Any:
    return representer.represent_scalar(f"{YAML_TAG_PREFIX}float", number.literal)


def _apply_scalar_styles(value: Any) -> Any:
    """Return `value` with multi-line strings marked as `|` blocks, and ambiguous strings marked as quoted."""
    if isinstance(value, dict):
        return {_apply_scalar_styles(key): _apply_scalar_styles(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_apply_scalar_styles(item) for item in value]
    if not isinstance(value, str):
        return value
    if "\n" in value and value.replace("\n", "").isprintable() and not value[0].isspace():
        return LiteralScalarString(value)
    # Most other programs read YAML 1.1, in which a bare `no` or `1:30` is not text.
    is_plain = value.isprintable() and _YAML_1_1.resolve(ScalarNode, value, (True, False)) == f"{YAML_TAG_PREFIX}str"
    return value if is_plain and value[0] not in CURLY_QUOTES else DoubleQuotedScalarString(value)
