"""Apply a tool's `fields` to a reply, keeping any evidence of a failure."""

from collections.abc import Iterable
from typing import Any

from crews.providers.messages import Json
from crews.tools.failures import (
    MESSAGE_KEYS,
    PARTIAL_FAILURE_KEYS,
    REASON_KEYS,
    find_failure_keys,
    find_sub_object_keys,
    find_suspect_keys,
    find_wrapper_keys,
    normalize_name,
)

_DROPPED = object()
_FAILED_ITEM_PATHS = [["id"], ["code"], ["message"]]


def select_fields(document: Json | list[Any], fields: Iterable[str], has_failed: bool) -> Any:
    """Return the dotted `fields` of `document`. With `has_failed`, evidence is looked for outside of them too."""
    return _select_paths(document, [field.split(".") for field in fields], has_failed)


def _select_paths(value: Any, paths: list[list[str]], has_failed: bool) -> Any:
    """Return the parts of `value` at `paths`, plus failure evidence, or `_DROPPED` if `value` has no members."""
    if [] in paths or value is None:
        return value
    if isinstance(value, list):
        return [member for item in value if (member := _select_paths(item, paths, has_failed)) is not _DROPPED]
    if not isinstance(value, dict):
        return _DROPPED
    selected = _select_evidence(value, has_failed)
    for name in dict.fromkeys(path[0] for path in paths):
        if name in value and name not in selected:
            selected[name] = _select_paths(value[name], [path[1:] for path in paths if path[0] == name], has_failed)
    for name in [*find_wrapper_keys(value), *find_sub_object_keys(value)] if has_failed else ():
        if name not in selected and _has_content(evidence := _select_paths(value[name], [], has_failed)):
            selected[name] = evidence
    return {name: member for name, member in selected.items() if member is not _DROPPED}


def _select_evidence(node: Json, has_failed: bool) -> Json:
    """Return the members of `node` that report or explain a failure."""
    evidence = {}
    for key in [*find_failure_keys(node), *(find_suspect_keys(node) if has_failed else ())]:
        value = node[key]
        if normalize_name(key) in PARTIAL_FAILURE_KEYS and isinstance(value, list):  # it may hold whole records
            value = [
                _select_paths(item, _FAILED_ITEM_PATHS, True) if isinstance(item, dict) else item for item in value
            ]
        evidence[key] = value
    if not evidence:
        return {}
    explanation_keys = REASON_KEYS | MESSAGE_KEYS if has_failed else REASON_KEYS
    return evidence | {key: value for key, value in node.items() if normalize_name(key) in explanation_keys}


def _has_content(selected: Any) -> bool:
    return any(selected) if isinstance(selected, list) else bool(selected)
