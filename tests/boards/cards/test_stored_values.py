"""How typed JSON columns and stored reason codes behave when the code changes."""

import json

import pytest
from django.db import connection
from pydantic import ValidationError

from boards.cards.models.board import Board
from boards.cards.transitions import conversation
from boards.cards.values import Reason
from tests.support.model import build_tool_call


@pytest.mark.parametrize(
    "state",
    [{"renamed_restored_up_to": 7}, {"outages": {"openai/general": {"renamed_tries": 1}}}],
    ids=["top", "nested"],
)
def test_stored_key_that_the_class_lacks_raises_instead_of_loading_a_default(app, state):
    app.apply_crew()
    app.stop_worker()
    with connection.cursor() as cursor:
        cursor.execute("UPDATE boards_board SET state = %s", [json.dumps(state)])

    with pytest.raises(ValidationError, match="renamed_"):
        Board.objects.get()


def test_task_closed_for_no_reply_accepts_a_reply_after_the_message_is_reworded(app, model, monkeypatch):
    app.apply_crew()
    model.set_replies(general=[build_tool_call("ask_requester", question="Which invoice?"), "Found it."])
    task = app.submit_and_wait("My invoice is wrong.", to="general")
    app.advance_clock(days=8)
    app.wait_for_task(task, status="cancelled")
    monkeypatch.setattr(conversation, "_NO_REPLY_REASON", Reason("no_reply", "A reworded message."))

    app.post_task_action(task, "reply", message="Invoice 7.")

    app.wait_for_task(task, answer="Found it.")
