import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crews.common.exceptions import InvalidInputError, PayloadTooLargeError
from crews.config.document import MAX_DOCUMENT_BYTES, build_json_document, dump_yaml, parse_yaml_document
from crews.config.schema.crew import build_crew_json_schema
from crews.config.validation.crew import validate_crew_document
from tests.support.crews import build_support_crew

MINIMAL_CREW = "crew: support\nagents:\n  general:\n    handles: Anything.\n"


def parse_crew(text):
    return validate_crew_document(parse_yaml_document(text.encode()))


def test_crew_and_one_agent_are_enough():
    spec = parse_crew(MINIMAL_CREW)
    assert (spec.fallback, spec.agents["general"].max_concurrent_tasks, spec.sla.normal) == ("person", 5, 14400)


def test_scalars_that_resemble_other_types_stay_strings():
    spec = parse_crew("""
crew: support
fallback: no
inputs: {zip: 01234, release: 1.10, seats: 5, day: 2026-01-02}
routing:
  rules:
    - {contains: [on, off, NO, true, null, 007, 1.10], to: no}
    - {contains: 404, to: 404}
agents:
  no: {handles: Norway.}
  404: {handles: 404}
""")
    assert list(spec.agents) == ["no", "404"]
    assert [(rule.contains, rule.to) for rule in spec.routing.rules] == [
        (["on", "off", "NO", "true", "null", "007", "1.10"], "no"),
        (["404"], "404"),
    ]
    assert spec.inputs == {"zip": "01234", "release": "1.10", "seats": 5, "day": "2026-01-02"}


@pytest.mark.parametrize(
    ("extra_yaml", "expected"),
    [
        (
            "    max_concurent_tasks: 5",
            "line 5: agents.general.max_concurent_tasks: .*did you mean max_concurrent_tasks",
        ),
        ("    max_iter: many", "line 5: .*whole number"),
        ("    max_iter: '5'", "line 5: .*whole number, without quotes"),
        ("    guardrails: [{not_matches: “secret”}]", "line 5: .*curly quotes"),
        ("    max_iter: 0", "line 5: .*greater than or equal to 1"),
        ("    max_execution_time: soon", "line 5: .*not a duration"),
        ("    role: {product}", "line 5: .*quote it"),
        ("    role: !include role.md", "line 5: .*!include is not supported"),
        ("    handles: Again.", "line 5: .*given twice"),
        ("    tools: [get_account]", "line 5: .*no tool “get_account”"),
        ("    maxConcurrentTasks: 1\n    max_concurrent_tasks: 2", "give it once"),
        ("\tgoal: Tabs.", "line 5: not valid YAML.*indent with spaces"),
        ("    goal: Be brief: one line.", "line 5: not valid YAML.*quote text that holds a colon"),
        ("    goal:\xa0Be brief.\n    role: Clerk", "no-break space"),
        ("  General: {handles: Again.}", "line 5: .*“General” can't be told from .*“general”"),
        ("  person: {handles: Me.}", "line 5: .*“person”"),
        ("fallback: genral", "line 5: .*did you mean general"),
        ("model: gpt-5", "line 5: model: .*openai/NAME"),
        ('name: "a\\0b"', "line 5: .*NUL"),
        ("routing: {rules: [{when: a = 1, to: general}]}", r"line 5: routing.rules\[0\].when"),
        ("---\ncrew: second", "line 5: not valid YAML"),
    ],
)
def test_invalid_file_is_rejected_with_its_line_and_cause(extra_yaml, expected):
    with pytest.raises(InvalidInputError, match=expected):
        parse_crew(MINIMAL_CREW + extra_yaml)


def test_anchors_merges_and_the_camel_case_spelling_are_read():
    spec = parse_crew(
        "crew: c\nagents:\n  a: &a {handles: A., maxConcurrentTasks: 2, max_iter: 5.0}\n  b: {<<: *a, handles: B.}"
    )
    assert (spec.agents["b"].handles, spec.agents["b"].max_concurrent_tasks, spec.agents["b"].max_iter) == ("B.", 2, 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_is_read_as_editors_save_it(indent, encoding):
    crew = build_support_crew("http://127.0.0.1", name="Süpport 🛟")
    assert parse_yaml_document(json.dumps(crew, indent=indent).replace("\n", "\r\n").encode(encoding)).data == crew


def test_file_in_another_encoding_is_rejected_with_its_line():
    with pytest.raises(InvalidInputError, match="line 5: not UTF-8"):
        parse_yaml_document((MINIMAL_CREW + "name: Café").encode("cp1252"))


def test_file_may_have_one_megabyte():
    full = (MINIMAL_CREW + "#").encode().ljust(MAX_DOCUMENT_BYTES, b"#")
    assert parse_yaml_document(full).data["crew"] == "support"
    with pytest.raises(PayloadTooLargeError, match="1 MB"):
        parse_yaml_document(full + b"#")
    assert build_json_document({"a": "x" * (MAX_DOCUMENT_BYTES - 8)})
    with pytest.raises(PayloadTooLargeError, match="1 MB"):
        build_json_document({"a": "x" * (MAX_DOCUMENT_BYTES - 7)})


def test_size_limit_applies_to_expanded_aliases():
    def build_aliased_yaml(alias_count):
        return f"a: &a {'x' * 10_000}\nb: [{', '.join(['*a'] * alias_count)}]".encode()

    assert len(parse_yaml_document(build_aliased_yaml(103)).data["b"]) == 103
    with pytest.raises(PayloadTooLargeError, match="aliases expanded"):
        parse_yaml_document(build_aliased_yaml(104))
    with pytest.raises(PayloadTooLargeError, match="levels deep"):
        parse_yaml_document(b"a: &a [*a]")


AMBIGUOUS_SCALARS = [
    "no",
    "on",
    "~",
    "null",
    "007",
    "1e3",
    "0o7",
    "1:30",
    "<<",
    "=",
    "{a}",
    "- a",
    "# a",
    " a",
    "\n",
    "\r\n",
    "---",
]
TEXT = st.lists(
    st.sampled_from(AMBIGUOUS_SCALARS) | st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=3), max_size=3
)
VALUES = st.recursive(
    TEXT.map("".join) | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT.map("".join), inner, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_any_value_survives_a_yaml_round_trip(value):
    data = {"inputs": {"a": value}, "b": value}
    assert json.dumps(parse_yaml_document(dump_yaml(data).encode()).data) == json.dumps(data)


def test_export_is_safe_for_yaml_1_1_parsers():
    assert dump_yaml({"no": ["on", "1:30", "plain"]}) == '"no":\n  - "on"\n  - "1:30"\n  - plain\n'


def test_published_schema_accepts_a_real_crew_and_flags_a_typo():
    validator = jsonschema.Draft202012Validator(build_crew_json_schema())
    validator.check_schema(validator.schema)
    validator.validate(
        build_support_crew("http://127.0.0.1", sla={"low": "2 days"}, agents={"general": {"maxConcurrentTasks": 2}})
    )
    assert not validator.is_valid(
        build_support_crew("http://127.0.0.1", agents={"general": {"max_concurent_tasks": 2}})
    )
