"""Extracting a partial or complete answer after the answer marker."""

from hypothesis import given
from hypothesis import strategies as st

from crews.agents.answer_marker import ANSWER_MARKER, extract_answer, extract_partial_answer

WORDS = st.lists(
    st.sampled_from(["Yes", " ", "\n", "[", "[1]", "é", "[[a]]", ANSWER_MARKER, "[[/answer]]"]), max_size=8
)


@given(WORDS)
def test_partial_answer_is_always_a_prefix_of_the_answer(words):
    reply = f"\n{ANSWER_MARKER}{''.join(words)} End"
    model_output = f"<think>Note: open with {ANSWER_MARKER}. Note.</think>{reply}"
    partial_answers = [extract_partial_answer(model_output[:length]) for length in range(len(model_output) + 1)]
    assert all(map(extract_answer(reply).startswith, partial_answers))
    assert partial_answers[-1] == extract_answer(reply)
    assert not any("Note" in text or "answer" in text for text in partial_answers)


def test_reply_without_a_leading_marker_has_no_partial_answer():
    for reply in ("Yes.", f"Yes. {ANSWER_MARKER}"):
        assert (extract_partial_answer(reply), extract_answer(reply)) == ("", "Yes.")


def test_note_that_quotes_the_marker_is_neither_shown_nor_part_of_the_answer():
    reply = f"I will write {ANSWER_MARKER} later. They seem rude.\n{ANSWER_MARKER} Yes."
    assert (extract_partial_answer(reply), extract_answer(reply)) == ("", "Yes.")
