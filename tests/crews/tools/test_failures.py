"""Replies that report a failure in their body, under a success status."""

import json

import pytest
from aiohttp import web

from tests.crews.tools.helpers import build_http_tool, build_tools, prepare_and_call, run_and_close


def build_soap_fault(fault):
    return f'<s:Envelope xmlns:s="urn:soap"><s:Header/><s:Body><s:Fault>{fault}</s:Fault></s:Body></s:Envelope>'


def build_response(body, status=200):
    return web.Response(text=body if isinstance(body, str) else json.dumps(body), status=status)


WRITE_REPLIES = {
    "failed": [
        {"success": False, "id": None, "error": "card_expired"},
        {"ok": False, "error": "channel_not_found"},
        {"Success": "false", "Message": "No such invoice"},
        {"status": False, "message": "Invalid key"},
        {"id": "re_1", "status": "failed", "failure_reason": "expired_card"},
        {"status": "DECLINED"},
        {"resultCode": "Refused", "pspReference": "88"},
        {"error": {"code": "card_declined", "message": "No funds"}},
        {"errcode": 40013, "errmsg": "invalid appid"},
        {"statusCode": 404, "body": "No such order"},
        {"errors": [{"message": "Cannot query field"}]},
        {"data": {"refundCreate": {"refund": None, "userErrors": [{"message": "Too much"}]}}},
        {"status": True, "data": {"id": 7, "status": "failed"}},
        {"refund": {"id": 7, "status": "rejected"}},
        [{"success": False}, {"success": False}],
        build_soap_fault("<faultcode>s:Client</faultcode><faultstring>Bad invoice</faultstring>"),
        build_soap_fault("<s:Code><s:Value>s:Sender</s:Value></s:Code>"),
        '<?xml version="1.0" encoding="ISO-8859-1"?><response><success>false</success></response>',
        "<error>No such invoice</error>",
        "ACK=Failure&L_ERRORCODE0=10009",
    ],
    "unknown": [
        {"ok": False, "error": "internal_error"},
        {"success": False, "message": "The gateway timed out"},
        {"status": "error", "message": "Something went wrong"},
        {"status": "partial_success"},
        {"code": 500, "message": "Oops"},
        {"id": "re_1", "error": "The receipt was not sent"},
        {"success": True, "errors": ["Line 2 was skipped"]},
        {"data": {"refund": None}, "errors": [{"message": "Null id", "path": ["refund", "id"]}]},
        {"data": {"first": {"id": 1}, "second": {"userErrors": [{"message": "No"}]}}},
        {"results": [{"id": 1, "success": True}, {"id": 2, "success": False}]},
        {"errors": True, "items": [{"index": {"status": 201}}]},
        {"succeeded": 3, "failed": 1},
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "No"}},
        build_soap_fault("<faultcode>s:Server</faultcode><faultstring>NPE</faultstring>"),
        "ERROR: no such invoice",
        {"status": "card_declined"},
        {"success": True, "status": "card_declined"},
        {"status": "FAILED_VALIDATION"},
        {"status": "Not Found"},
        {"result": "NOK"},
        {"id": "re_1", "status": "insufficient_funds"},
        {"id": "re_1", "refund_status": "failed"},
        {"id": "re_1", "status": {"code": "failed"}},
        {"id": "re_1", "failure_code": "expired_card"},
        {"type": "error", "message": "No"},
        {"messages": [{"status": "2", "error-text": "Missing to param"}]},
        {"code": 40001, "msg": "No"},
        {"result": False},
        {"refunded": False, "reason": "Too late"},
        "false",
        '"error"',
        '"card_declined"',
        "Refund failed.",
        "<!DOCTYPE html><html><body><form>Sign in<br></form></body></html>",
        "<html><body>Sign in</body></html>",
        {"message": "Refund failed"},
        {"detail": "Unable to refund this invoice.", "request_id": "r1"},
        {"id": 1, "refund": {"status": "failed"}},
        {"id": 1, "booking": {"success": False}},
    ],
    "done": [
        {"success": True, "id": "re_1", "error": None, "errors": []},
        {"errcode": 0, "errmsg": "ok"},
        {"ErrorCode": "0", "ErrorMessage": "Transaction approved"},
        {"error": False, "message": "Refunded"},
        {"error": {"code": 0, "message": ""}, "id": 1},
        {"id": "re_1", "status": "pending", "code": 404},
        {"id": "re_1", "status": "succeeded", "earlier_attempt": {"status": "failed"}},
        {"data": {"refundCreate": {"refund": {"id": 1}, "userErrors": []}}},
        {"succeeded": 3, "failed": 0, "failures": []},
        {"id": "sub_1", "status": "cancelled"},
        "<response><success>true</success><errors/></response>",
        "Error report 12 was filed.",
        {"id": "ch_1", "refunded": False, "failure_code": None},
        {"created": False, "updated": True},
        {"success": True, "payment_status": "failed"},
        {"status": "NO_ERROR"},
        {"result": "Filed a ticket about the error"},
        {"id": "log_1", "type": "error"},
        {"code": 1000, "msg": "Sent"},
        '"ok"',
        {"id": 1, "message": "payment failed"},
        {"message": "Ticket created: payment failed"},
        {"message": "3 sent and 0 failed"},
        {"id": 1, "attempts": [{"status": "failed"}]},
        {"id": 1, "previous_attempt": {"status": "failed"}},
        {"id": 1, "flags": {"deleted": False}},
        "",
    ],
}
READ_REPLIES = {
    "failed": [
        {"ok": False, "error": "missing_scope", "needed": "users:read"},
        {"success": False},
        {"status": "error", "message": "Invalid key"},
        {"error": {"code": 404, "message": "No such order"}, "request_id": "r1"},
        {"data": {"order": None}, "errors": [{"message": "Denied", "path": ["order"]}]},
        build_soap_fault("<faultcode>s:Server</faultcode>"),
    ],
    "done": [
        {"id": "pay_1", "status": "failed", "error": "card_expired"},
        {"id": "job_1", "success": False, "error": "Out of memory"},
        {"status": "declined"},
        {"status": "failed", "error": "card_expired"},
        {"ok": True, "data": {"status": "failed"}},
        {"data": {"order": {"total": 5}, "user": None}, "errors": [{"message": "Denied"}]},
        {"host": "db1", "errors": 3},
        {"status": "invalid"},
        [{"status": "failed"}],
        "ERROR: the first line of a log file",
    ],
}


@pytest.mark.parametrize(
    ("method", "expected_status", "body"),
    [
        (method, status, body)
        for method, replies in (("POST", WRITE_REPLIES), ("GET", READ_REPLIES))
        for status, bodies in replies.items()
        for body in bodies
    ],
    ids=str,
)
def test_success_status_is_classified_by_its_body(service, method, expected_status, body):
    assert service.call_tool(build_http_tool(service.url, method), build_response(body)).status == expected_status


def test_multi_status_with_a_failed_member_is_unknown(service):
    body = "<multistatus><response><status>HTTP/1.1 423 Locked</status></response></multistatus>"
    assert service.call_tool(build_http_tool(service.url, "DELETE"), build_response(body, 207)).status == "unknown"


@pytest.mark.parametrize(
    ("method", "path", "arguments", "expected_status"),
    [
        ("POST", "/claims/1", {"status": "rejected"}, "done"),
        ("POST", "/claims/1", {"action": "reject"}, "done"),
        ("POST", "/claims/1/reject", {}, "done"),
        ("POST", "/claims/1", {"reason": "rejected"}, "failed"),
        ("PATCH", "/claims/1", {"note": "Called"}, "unknown"),
    ],
)
def test_status_that_the_write_asked_for_is_no_failure(service, method, path, arguments, expected_status):
    tool = build_http_tool(service.url + path, method, argument_names=arguments)
    assert service.call_tool(tool, {"id": 1, "status": "rejected"}, **arguments).status == expected_status


@pytest.mark.parametrize("arguments", [{"text": "Claim rejected"}, {"action": "reject"}])
def test_message_that_the_write_sent_or_asked_for_is_no_failure(service, arguments):
    tool = build_http_tool(service.url, "POST", argument_names=arguments)
    assert service.call_tool(tool, {"message": "Claim rejected"}, **arguments).status == "done"


@pytest.mark.parametrize("arguments", [{"status": "claim_rejected"}, {"action": "reject"}])
def test_compound_status_that_the_write_asked_for_is_no_failure(service, arguments):
    tool = build_http_tool(service.url, "POST", argument_names=arguments)
    assert service.call_tool(tool, {"id": 1, "status": "claim_rejected"}, **arguments).status == "done"


@pytest.mark.parametrize(
    ("method", "body", "evidence"),
    [
        ("POST", {"success": False, "id": None, "error": "card_expired"}, "card_expired"),
        ("POST", {"id": 1, "status": "failed", "failure_reason": "no_funds"}, "no_funds"),
        ("POST", {"id": 1, "results": [{"ok": True, "card": "4242"}, {"error": "too_late"}]}, "too_late"),
        ("POST", {"id": 1, "refund_status": "card_declined"}, "card_declined"),
        ("POST", {"id": 1, "refund": {"status": "failed", "card": "4242"}}, "failed"),
        ("GET", {"id": 1, "status": "declined"}, "declined"),
        ("GET", {"id": 1, "data": {"a": 1}, "errors": [{"message": "Denied"}]}, "Denied"),
    ],
)
def test_fields_keep_the_evidence_of_a_failure_and_drop_the_rest(service, method, body, evidence):
    content = service.call_tool(
        build_http_tool(service.url, method, fields=["id", "amount"]), body | {"card": "4242"}
    ).content
    assert evidence in content
    assert "4242" not in content


def test_evidence_at_the_end_of_a_long_reply_survives_truncation(service):
    assert (
        "no_funds"
        in service.call_tool(build_http_tool(service.url, "POST"), {"log": "x" * 5000, "error": "no_funds"}).content
    )


def test_python_function_that_returns_a_failure_has_failed(tmp_path):
    (tmp_path / "refunds.py").write_text("def refund() -> dict:\n    return {'success': False, 'error': 'no_funds'}\n")
    outcome = run_and_close(prepare_and_call(build_tools(tmp_path, python="refunds:refund")["it"]))
    assert (outcome.status, "no_funds" in outcome.content) == ("failed", True)
