"""Three-way merge of concurrent edits to a crew file."""

from hypothesis import given
from hypothesis import strategies as st

from crews.config.services.merge import merge_documents

settings = st.dictionaries(st.sampled_from("abc"), st.integers(0, 2))
crews = st.fixed_dictionaries({"sla": settings, "limits": settings})


@given(crews, crews, crews)
def test_each_setting_takes_the_changed_value_or_is_reported_as_a_conflict(base, mine, theirs):
    merged, conflicts = merge_documents(base, mine, theirs)
    for section in base:
        for key in "abc":
            base_value, my_value, their_value = (side[section].get(key) for side in (base, mine, theirs))
            assert merged[section].get(key) == (their_value if my_value == base_value else my_value)
            assert (f"{section}.{key}" in conflicts) == (len({base_value, my_value, their_value}) == 3)


def test_appended_rules_are_all_kept_but_a_reordering_conflicts_with_an_edit():
    def build_routing(*names):
        return {"routing": {"rules": [{"to": name} for name in names]}}

    assert merge_documents(build_routing("a"), build_routing("a", "b"), build_routing("a", "c")) == (
        build_routing("a", "c", "b"),
        [],
    )
    assert merge_documents(build_routing("a", "b"), build_routing("b", "a"), build_routing("a", "c"))[1] == [
        "routing.rules"
    ]


def test_two_new_tools_merge_unless_they_share_a_name():
    assert merge_documents({}, {"tools": {"a": {}}}, {"tools": {"b": {}}}) == ({"tools": {"a": {}, "b": {}}}, [])
    assert merge_documents({}, {"tools": {"a": {"x": 1}}}, {"tools": {"a": {"y": 1}}})[1] == ["tools.a"]


def test_editing_an_entry_that_the_other_side_removed_is_a_conflict():
    assert merge_documents({"agents": {"a": {"x": 1}}}, {"agents": {"a": {"x": 2}}}, {"agents": {}})[1] == ["agents.a"]


def test_reordered_stages_keep_the_others_edit():
    merged, _ = merge_documents(
        {"stages": {"a": 1, "b": 1}}, {"stages": {"a": 2, "b": 1}}, {"stages": {"b": 1, "a": 1}}
    )
    assert list(merged["stages"].items()) == [("b", 1), ("a", 2)]
