import ast
import json

from crews.common.exceptions import InvalidInputError
from crews.config.document import build_json_document, parse_yaml_document
from crews.config.validation.crew import validate_crew_document
from tests.docs.manual import ROOT, extract_code, parametrize_pages


def merge_snippet(crew, snippet, levels=3):
    """Merge `snippet` into `crew`, down to an agent's or a tool's settings, each of which is replaced whole."""
    if not (levels and isinstance(crew, dict) and isinstance(snippet, dict)):
        return snippet
    return crew | {key: merge_snippet(crew.get(key), value, levels - 1) for key, value in snippet.items()}


def find_error(text):
    try:
        crew = parse_yaml_document(text.encode()).data
        if "crew" not in crew:
            crew = merge_snippet(parse_yaml_document((ROOT / "tests/docs/crew.yaml").read_bytes()).data, crew)
        validate_crew_document(build_json_document(crew))
    except InvalidInputError as error:
        return str(error)
    return None


@parametrize_pages
def test_crew_files_and_their_parts_are_valid(page):
    assert {code.line: error for code in extract_code(page, "yaml") if (error := find_error(code.text))} == {}


@parametrize_pages
def test_other_snippets_are_well_formed(page):
    parsers = {"json": json.loads, "python": ast.parse, "yml": lambda text: parse_yaml_document(text.encode())}
    for code in extract_code(page, *parsers):
        parsers[code.language](code.text)


def test_invalid_snippet_is_detected():
    assert "handles" in find_error("agents: {billing: {handels: Invoices.}}")
    assert "nobody" in find_error("fallback: nobody")
