import json

from hypothesis import given, settings
from hypothesis import strategies as st

from crews.config.document import dump_yaml, parse_yaml_document
from crews.config.document.comments import remap_comments
from crews.config.document.source_map import Comment
from tests.crews.config.test_document import VALUES

COMMENTED_YAML = """# The support crew.
# Ask before changing it.
crew: support  # never rename
routing:
  rules:
    # Urgent first.
    - contains: "a # b"  # quoted
      to: person
    - contains: c#  # the language
agents:
  general:  # the fallback
    backstory: |
      # Not a comment.
      Be kind.
    # After a block.
    goal: Help.
# The end.
"""


def round_trip_yaml(text):
    document = parse_yaml_document(text.encode())
    return dump_yaml(document.data, document.comments)


def test_comments_keep_their_positions_in_a_round_trip():
    expected = COMMENTED_YAML.replace('"a # b"', "'a # b'")
    assert (
        round_trip_yaml(COMMENTED_YAML) == round_trip_yaml("\ufeff" + COMMENTED_YAML.replace("\n", "\r\n")) == expected
    )


def test_inline_comment_on_a_flow_mapping_or_an_alias_is_kept_once():
    assert round_trip_yaml("a: &a {b: 1}  # one\nc: *a  # two\n") == "a:  # one\n  b: 1\nc:  # two\n  b: 1\n"


def test_comment_follows_a_moved_or_edited_item_and_is_removed_with_its_item():
    document = parse_yaml_document(b"rules:\n  - a  # A\n  - b  # B\n  - c  # C\n")

    def dump_with_rules(*rules):
        data = {"rules": list(rules)}
        return " ".join(dump_yaml(data, remap_comments(document.comments, document.data, data)).split()[1:])

    assert dump_with_rules("c", "a", "b") == "- c # C - a # A - b # B"
    assert dump_with_rules("a", "x", "c") == "- a # A - x # B - c # C"
    assert dump_with_rules("b", "c") == "- b # B - c # C"


@settings(max_examples=40)
@given(VALUES, st.data())
def test_comments_never_change_the_parsed_data(value, strategy_data):
    data = {"a": value, "b": [value]}
    lines = parse_yaml_document(dump_yaml(data).encode()).lines
    comments = dict.fromkeys(
        strategy_data.draw(st.sets(st.sampled_from(list(lines)))), Comment("# above: |", "# beside")
    )
    text = dump_yaml(data, comments)
    assert json.dumps(parse_yaml_document(text.encode()).data) == json.dumps(data)


def test_inline_comment_on_a_block_header_is_kept():
    document = parse_yaml_document(text := b"backstory: |  # From legal.\n  # A heading\n  Be kind.\n")
    assert dump_yaml(document.data, document.comments).encode() == text
