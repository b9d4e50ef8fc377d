"""Parsing a crew file into plain data, and writing plain data as YAML."""

from crews.config.document.parser import MAX_DOCUMENT_BYTES, build_json_document, parse_yaml_document
from crews.config.document.source_map import Comments, Document, KeyPath, format_key_path
from crews.config.document.writer import dump_yaml

__all__ = [
    "MAX_DOCUMENT_BYTES",
    "Comments",
    "Document",
    "KeyPath",
    "build_json_document",
    "dump_yaml",
    "format_key_path",
    "parse_yaml_document",
]
