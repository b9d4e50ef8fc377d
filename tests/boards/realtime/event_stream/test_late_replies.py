"""A requester's reply that arrives while a workflow is running."""

from tests.support.loopback import BlockedResponse, wait_until


def build_workflows(last_agent):
    stages = {"draft": {"agent": "billing", "task": "Draft it."}, "finish": {"agent": last_agent, "task": "Finish it."}}
    return {"letter": {"handles": "Letters.", "stages": stages}}


def test_reply_that_no_stage_could_read_goes_to_the_fallback_with_the_workflows_answer(app, model):
    app.apply_crew(workflows=build_workflows("person"))
    task = app.wait_for_task(app.submit_task(to="letter"), lambda task: len(task["subtasks"]) == 2)
    app.post_task_action(task, "reply", message="And in French?")
    app.post_task_action({"id": task["subtasks"][-1]}, "resolve", answer="Dear customer.")

    texts = [line["text"] for line in app.wait_for_task(task, status="resolved")["conversation"]]
    assert texts[1:] == ["And in French?", "Dear customer.", "An answer from general."]
    assert all(text in model.requests[-1].text for text in texts[:-1])


def test_reply_that_a_stage_read_needs_no_second_answer(app, model):
    app.apply_crew(workflows=build_workflows("technical"))
    blocked_response = BlockedResponse("In English.")
    model.set_replies(technical=[blocked_response, "In French."])
    task = app.submit_task(to="letter")
    wait_until(lambda: blocked_response.waiter_count)
    app.post_task_action(task, "reply", message="In French, please.")
    blocked_response.release()
    assert app.wait_for_task(task, status="resolved")["answer"] == "In French."
