"""Parse a reply as JSON values, whether it is written as JSON, XML or form fields."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import parse_qsl

from crews.common import exact_json

_FORM_FIELDS = re.compile(r"\w+=[^&\s]*(?:&[\w.%\[\]-]+=[^&\s]*)*")
_MAX_FORM_LENGTH = 100_000
_XML_ERROR_ELEMENTS = ("error", "errors", "fault", "exception")


def parse_json(text: str) -> dict[str, Any] | list[Any] | None:
    """Return the object or list that `text` is, or None."""
    try:
        value = exact_json.loads(text)
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict | list) else None


def parse_other_format(text: str) -> Any:
    """Return XML or form fields as JSON values, or None if `text` is neither."""
    text = text.strip()
    if text.startswith("<"):
        return _parse_xml(text)
    return dict(parse_qsl(text)) if len(text) <= _MAX_FORM_LENGTH and _FORM_FIELDS.fullmatch(text) else None


def _parse_xml(text: str) -> Any:
    """Return the payload, without the SOAP envelope and any other element that only wraps it."""
    from lxml import etree  # type: ignore[import-untyped]

    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        element = etree.fromstring(text.encode(errors="replace"), parser)
    except etree.XMLSyntaxError:
        return None
    if _get_local_name(element) == "html":
        return None
    if _get_local_name(element) == "Envelope":
        element = next((child for child in element if _get_local_name(child) == "Body"), element)
    while not _is_error_element(element) and len(element) == 1 and not _get_attributes(element):
        element = element[0]
    value = _convert_element(element)
    return value if isinstance(value, dict) and not _is_error_element(element) else {_get_local_name(element): value}


def _convert_element(element: Any) -> Any:
    if not len(element):
        return (element.text or "").strip() or _get_attributes(element)
    children = defaultdict[str, list[Any]](list)
    for child in element:
        children[_get_local_name(child)].append(_convert_element(child))
    members = {name: values[0] if len(values) == 1 else values for name, values in children.items()}
    return _get_attributes(element) | members


def _get_attributes(element: Any) -> dict[str, Any]:
    """Leave out namespaced attributes, such as `xsi:nil`, which describe the encoding."""
    return {name: value for name, value in element.items() if not name.startswith("{")}


def _is_error_element(element: Any) -> bool:
    return _get_local_name(element).lower() in _XML_ERROR_ELEMENTS


def _get_local_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
