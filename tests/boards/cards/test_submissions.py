"""Submitting tasks through REST: validation, size limits, batches, idempotency keys and `Prefer: wait`."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from boards.cards.models.task import Task
from tests.support.crews import CUSTOMER_ATTRIBUTES
from tests.support.loopback import BlockedResponse, wait_until
from tests.support.model import build_tool_call

TASKS_PATH, BATCH_PATH = "crews/support/tasks/", "crews/support/tasks/batch/"
SUBMISSION = {"message": "Hello.", "to": "general"}


@pytest.fixture(autouse=True)
def crew(app):
    app.apply_crew()


def post_raw_body(app, content, content_type="application/json"):
    response = app.http.post(TASKS_PATH, content=content, headers={"Content-Type": content_type})
    assert response.headers["Content-Type"] == "application/problem+json"
    return response.status_code, response.json()


def build_nested_object(levels):
    return {"a": build_nested_object(levels - 1) if levels > 1 else 1}


def test_response_has_the_task_its_location_and_its_token(app):
    response = app.http.post(TASKS_PATH, json=SUBMISSION | {"external_id": 4711, "priority": "High"})
    task = response.json()
    assert (response.status_code, response.headers["Location"]) == (201, f"/api/v1/tasks/{task['id']}/")
    assert (task["external_id"], task["priority"], bool(task["token"])) == ("4711", "high", True)
    assert Task.objects.get().request.message == "Hello."


def test_invalid_submission_is_rejected_by_field_and_creates_no_task(app):
    for change, field, expected_detail in [
        ({"message": " "}, "message", "required"),
        ({"message": ["a"]}, "message", "must be text"),
        ({"message": "a\0b"}, "message", "NUL"),
        ({"message": "a\ud800"}, "message", "surrogate"),
        ({"requester": "\udfff"}, "requester", "surrogate"),
        ({"attributes": {"a": [{"b\0": 1}]}}, "attributes", "NUL"),
        ({"inputs": {"a": "\ud800"}}, "inputs", "surrogate"),
        ({"attributes": []}, "attributes", "mapping"),
        ({"priority": "urgent"}, "priority", "critical"),
        ({"to": "biling"}, "to", "did you mean billing"),
        ({"mesage": "a"}, "mesage", "did you mean message"),
        ({"a\ud800": 1}, "a\ufffd", "unknown field"),
    ]:
        status, problem = post_raw_body(app, json.dumps(SUBMISSION | change))
        assert (status, [error["field"] for error in problem["errors"]]) == (400, [field])
        assert expected_detail in problem["detail"]
    assert not Task.objects.exists()


def test_body_that_is_not_a_json_object_is_explained(app):
    for content, content_type, status, expected_detail in [
        (b"message=Hello", "application/x-www-form-urlencoded", 415, "Content-Type: application/json"),
        (b'{"message": ', "application/json", 400, "not valid JSON"),
        (b'{"message": "caf\xe9"}', "application/json; charset=utf-8", 400, "not valid JSON"),
        (b'{"message": "a", "inputs": {"a": NaN}}', "application/json", 400, "NaN"),
        (b'{"message": "a", "inputs": {"a": 1e999}}', "application/json", 400, "infinite"),
        (b"[]", "application/json", 400, "must be a JSON object"),
        (b"[" * 100_000, "application/json", 413, "20 levels"),
        (b'{"message": "a", "inputs": [' + b"[]," * 10**6 + b"0]}", "application/json", 413, "1,000,000 values"),
        (b'{"message": "' + b'\\",' * 2**20 + b'"}', "application/json", 400, "256 KB"),  # commas in text are no values
    ]:
        actual_status, problem = post_raw_body(app, content, content_type)
        assert (actual_status, expected_detail in problem["detail"]) == (status, True), problem


def test_repeated_filter_parameter_is_rejected(app):
    assert app.get("tasks/?status=resolved&status=failed", expect=400)["detail"] == "status: may be given only once"


def test_each_size_limit_accepts_its_maximum_and_rejects_one_more(app):
    def build_object_of_size(size):
        return {"a": "x" * (size - 8)}

    for field, largest_valid, smallest_invalid, limit in [
        ("message", "é" * 2**17, "é" * 2**17 + "x", "256 KB"),
        ("attributes", build_object_of_size(2**16), build_object_of_size(2**16 + 1), "64 KB"),
        ("inputs", build_object_of_size(2**16), build_object_of_size(2**16 + 1), "64 KB"),
        ("attributes", build_nested_object(20), build_nested_object(21), "20 levels"),
        ("inputs", build_nested_object(20), build_nested_object(21), "20 levels"),
        ("external_id", "x" * 255, "x" * 256, "255 characters"),
    ]:
        assert app.post(TASKS_PATH, SUBMISSION | {"to": "person", field: largest_valid})[field] == largest_valid
        (error,) = app.post(TASKS_PATH, SUBMISSION | {field: smallest_invalid}, expect=400)["errors"]
        assert (error["field"], limit in error["message"]) == (field, True)
    app.post(TASKS_PATH, SUBMISSION, headers={"Idempotency-Key": "k" * 255})
    assert "255" in app.post(TASKS_PATH, SUBMISSION, headers={"Idempotency-Key": "k" * 256}, expect=400)["detail"]


def test_body_may_have_32_megabytes_and_a_larger_one_is_rejected_unread(app):
    padded = json.dumps(SUBMISSION).encode().ljust(32 * 2**20)
    assert app.http.post(TASKS_PATH, content=padded, headers={"Content-Type": "application/json"}).status_code == 201
    with closing(HTTPConnection(app.url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("POST", f"/api/v1/{TASKS_PATH}", headers={"Content-Length": str(len(padded) + 1)})
        response = connection.getresponse()
        assert (response.status, "32 MB" in json.load(response)["detail"]) == (413, True)


def test_batch_of_a_thousand_keeps_its_order_and_one_more_is_rejected(app):
    requests = [{"message": str(number), "to": "person"} for number in range(1001)]
    assert "1,000" in app.post(BATCH_PATH, {"tasks": requests}, expect=400)["detail"]
    assert [task["message"] for task in app.submit_tasks(requests[:1000])] == [str(number) for number in range(1000)]


def test_one_invalid_item_rejects_its_batch_and_is_named(app):
    for invalid_item, field in [
        ({"message": 5}, "tasks[1].message"),
        (SUBMISSION | {"to": "nobody"}, "tasks[1].to"),
        (5, "tasks[1]"),
    ]:
        assert app.post(BATCH_PATH, {"tasks": [SUBMISSION, invalid_item]}, expect=400)["errors"][0]["field"] == field
    app.post(BATCH_PATH, {"tasks": []}, expect=400)
    assert not Task.objects.exists()


def test_concurrent_requests_with_one_idempotency_key_create_one_task(app):
    with ThreadPoolExecutor(6) as executor:
        tasks = list(
            executor.map(lambda _: app.post(TASKS_PATH, SUBMISSION, headers={"Idempotency-Key": "k"}), range(6))
        )
    assert {task["id"] for task in tasks} == {str(Task.objects.get().pk)}


def test_idempotency_key_belongs_to_one_caller_and_one_request(app):
    idempotency_options = {"headers": {"Idempotency-Key": "k"}}
    first = app.post(TASKS_PATH, SUBMISSION, **idempotency_options)
    assert app.create_client("submitter").post(TASKS_PATH, SUBMISSION, **idempotency_options)["id"] != first["id"]
    assert (
        "different request"
        in app.post(TASKS_PATH, SUBMISSION | {"message": "Bye."}, expect=400, **idempotency_options)["detail"]
    )


def test_repeated_batch_gets_its_tasks_even_after_the_crew_has_changed(app):
    batch = {"tasks": [SUBMISSION, SUBMISSION | {"to": "technical"}]}
    idempotency_options = {"headers": {"Idempotency-Key": "k"}}
    first = [task["id"] for task in app.post(BATCH_PATH, batch, **idempotency_options)["results"]]
    app.apply_crew(agents={"technical": None})
    assert [task["id"] for task in app.post(BATCH_PATH, batch, **idempotency_options)["results"]] == first
    assert Task.objects.count() == 2


def test_prefer_wait_delays_the_response_until_the_task_is_done(app, model):
    blocked_response = BlockedResponse("Here you are.")
    model.set_replies(general=blocked_response)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            app.post, TASKS_PATH, SUBMISSION, headers={"Prefer": "return=representation, wait=30"}, expect=201
        )
        wait_until(lambda: blocked_response.waiter_count)
        assert not future.done()
        blocked_response.release()
        assert future.result()["answer"] == "Here you are."


def test_key_that_is_revoked_while_it_waits_gets_no_answer(app, model):
    blocked_response = BlockedResponse("Here you are.")
    model.set_replies(general=blocked_response)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            app.create_client("submitter", name="old").http.post,
            TASKS_PATH,
            json=SUBMISSION,
            headers={"Prefer": "wait=30"},
        )
        wait_until(lambda: blocked_response.waiter_count)
        app.send_request("DELETE", "keys/old/")
        blocked_response.release()
        assert (future.result().status_code, "Here you are" in future.result().text) == (401, False)


def test_prefer_wait_ends_when_the_task_is_blocked_or_on_timeout(app, model):
    model.set_replies(
        billing=build_tool_call("escalate", reason="Legal.", summary="None."), general=BlockedResponse("Too late.")
    )
    assert (
        app.post(TASKS_PATH, SUBMISSION | {"to": "billing"}, headers={"Prefer": "wait=30"})["waiting_for"] == "person"
    )
    assert app.post(TASKS_PATH, SUBMISSION, headers={"Prefer": "wait=0.05"}, expect=201)["column"] != "done"


def test_prefer_wait_outlasts_a_workflows_stages_which_only_staff_can_list(app):
    stages = {name: {"agent": name, "task": "Write about {topic}."} for name in ("general", "billing")}
    app.apply_crew(workflows={"news": {"handles": "Announcements.", "stages": stages}})
    owner = app.create_client("submitter")
    task = owner.post(TASKS_PATH, {"to": "news", "inputs": {"topic": "prices"}}, headers={"Prefer": "wait=30"})
    assert task["answer"] == "An answer from billing."
    assert [child["stage"] for child in app.get(f"tasks/?parent={task['id']}")["results"]] == ["billing", "general"]
    assert owner.get(f"tasks/?parent={task['id']}")["results"] == []


def test_placeholder_is_filled_once_and_other_braces_stay(app, model):
    app.apply_crew(inputs={"secret": "hidden"}, agents={"general": {"goal": 'Return {"a": 1} about {topic}'}})
    app.submit_and_wait(to="general", inputs={"topic": "{secret}"})
    assert 'Return {"a": 1} about {secret}' in model.requests[0].text
    assert "hidden" not in model.requests[0].text


def test_missing_input_is_rejected_or_escalated_after_routing(app):
    app.apply_crew(
        agents={"general": {"goal": "About {topic}"}}, routing={"rules": [{"contains": "hello", "to": "general"}]}
    )
    assert app.post(TASKS_PATH, SUBMISSION, expect=400)["errors"][0]["field"] == "inputs.topic"
    task = app.submit_and_wait("Something else.")
    assert (task["waiting_for"], "topic" in task["reason"]["message"]) == ("person", True)


def test_unstorable_characters_from_a_tool_or_model_are_replaced(app, model, shop):
    shop.set_replies(GET={"plan": "p\0ro\ud800"})
    model.set_replies(technical=[build_tool_call("get_account"), "Do\0ne\udfff."])
    task = app.submit_and_wait(to="technical", attributes=CUSTOMER_ATTRIBUTES)
    assert (task["status"], task["answer"]) == ("resolved", "Do\ufffdne\ufffd.")
    assert [step["kind"] for step in app.list_task_items(task, "steps")] == ["turn", "tool", "turn"]
