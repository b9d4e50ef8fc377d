import asyncio
import json
import socket
import time

import pytest
from aiohttp import web
from django.utils.http import http_date

from crews.tools.outcome import ToolOutcome
from tests.crews.tools.helpers import BIND, TOKEN, build_http_tool, find_free_port, prepare_and_call, run_and_close


def build_redirect(location, status=302):
    return web.Response(status=status, headers={"Location": location})


async def block_forever(_request):
    await asyncio.Event().wait()


def test_read_sends_its_arguments_in_the_path_and_the_query(service):
    tool = build_http_tool(
        service.url + "/é/{account}/{item}?key=${TOKEN}", argument_names=["item", "tags", "paid", "none"], bind=BIND
    )
    outcome = service.call_tool(tool, {"plan": "pro"}, item="a b?c#d;e", tags=["x&y=z", 2], paid=True, none=None)
    assert outcome == ToolOutcome("done", '{"plan": "pro"}')
    assert service.requests[0].path == (
        "/%C3%A9/acct-1/a%20b%3Fc%23d%3Be?key=tok%2F3f9a%2BSecret%3D%3D&tags=x%26y%3Dz&tags=2&paid=true"
    )


def test_write_sends_a_json_body_with_its_key_and_secret(service):
    headers = {"Authorization": "Bearer ${TOKEN}", "X-Account": "{account}", "idempotency-key": "fixed"}
    assert (
        service.call_tool(build_http_tool(service.url, "POST", headers, ["amount"], bind=BIND), {}, amount=5).status
        == "done"
    )
    [request] = service.requests
    assert json.loads(request.body) == {"amount": 5}
    assert request.headers.getall("Idempotency-Key") == ["key-1"]
    assert (request.headers["Authorization"], request.headers["X-Account"]) == (f"Bearer {TOKEN}", "acct-1")
    assert request.headers["Content-Type"] == "application/json"


def test_secret_is_never_expanded_inside_an_argument(service):
    service.call_tool(
        build_http_tool(service.url + "/{item}", "POST", argument_names=["item", "note"]),
        {},
        item="${TOKEN}",
        note="${TOKEN}",
    )
    assert (service.requests[0].path, service.requests[0].body) == ("/%24%7BTOKEN%7D", '{"note": "${TOKEN}"}')


def test_missing_secret_is_named_and_not_read_from_the_environment(service, monkeypatch):
    monkeypatch.setenv("OTHER", "from-the-environment")
    outcome = service.call_tool(build_http_tool(service.url, headers={"X-Key": "${OTHER}"}), {})
    assert (outcome.status, service.requests) == ("failed", [])
    assert "crewboard secret set OTHER" in outcome.content


def test_secret_of_several_lines_is_refused_in_a_header(service):
    outcome = service.call_tool(
        build_http_tool(service.url, "POST", {"X-Key": "${TOKEN}"}), {}, secrets={"TOKEN": "a1\nb2"}
    )
    assert outcome == ToolOutcome("failed", "The secret TOKEN goes into a header, so it must be one line of text.")


@pytest.mark.parametrize(
    ("status", "codes"),
    [
        ("done", [200, 202, 204]),
        ("failed", [307, 308, 400, 401, 404, 409, 422]),
        ("unsent", [429]),
        ("unknown", [301, 302, 303, 408, 500, 503, 599]),
    ],
)
def test_write_is_classified_by_its_status_and_sent_once(service, status, codes):
    for code in codes:
        assert (
            service.call_tool(build_http_tool(service.url, "POST"), build_redirect("/next", code)).status == status
        ), code
    assert len(service.requests) == len(codes)


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("soon", None), ("-1", None), ("9" * 400, None), (http_date(0), None)]
)
def test_retry_after_is_used_only_if_it_is_a_valid_delay(service, header, seconds):
    outcome = service.call_tool(build_http_tool(service.url), web.Response(status=429, headers={"Retry-After": header}))
    assert (outcome.retry_after, "asks for a wait" in outcome.content) == (seconds, bool(seconds))


def test_retry_after_may_be_a_date(service):
    response = web.Response(status=503, headers={"Retry-After": http_date(time.time() + 86_400)})
    assert service.call_tool(build_http_tool(service.url), response).retry_after == pytest.approx(86_400, rel=0.01)


def test_conflict_on_an_idempotent_write_may_be_the_first_try_still_running(service):
    assert (
        service.call_tool(build_http_tool(service.url, "POST", idempotent=True), web.Response(status=409)).status
        == "unknown"
    )


def test_refused_connection_is_unsent():
    assert (
        run_and_close(prepare_and_call(build_http_tool(f"http://127.0.0.1:{find_free_port()}/", "POST"))).status
        == "unsent"
    )


def test_timeout_before_the_connection_is_made_is_unsent(service):
    # Nothing accepts, so the TLS handshake never ends.
    outcome = run_and_close(
        prepare_and_call(build_http_tool(service.url.replace("http", "https"), "POST", timeout=0.2))
    )
    assert outcome == ToolOutcome("unsent", "The call could not be sent (timed out after 0.2 s).")


def test_timeout_after_sending_is_unknown(service):
    outcome = service.call_tool(build_http_tool(service.url, "POST", timeout=1), block_forever)
    assert outcome == ToolOutcome("unknown", "The call was sent, and no reply came (timed out after 1 s).")


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
def test_write_whose_connection_drops_is_unknown_and_not_sent_again(service, method):
    async def drop_connection(request):
        request.transport.abort()
        return web.Response()

    assert service.call_tool(build_http_tool(service.url, method, writes=True), drop_connection).status == "unknown"
    assert len(service.requests) == 1


def test_reads_share_a_connection_and_each_write_has_its_own(service):
    async def echo_client_port(request):
        return web.Response(text=str(request.transport.get_extra_info("peername")[1]))

    async def make_calls():
        return [
            (await prepare_and_call(build_http_tool(service.url, method))).content
            for method in ("GET", "GET", "PUT", "PUT")
        ]

    ports = service.serve_during(echo_client_port, make_calls())
    assert ports[0] == ports[1]
    assert len(set(ports)) == 3


@pytest.mark.parametrize(("method", "status"), [("POST", "done"), ("GET", "failed")])
def test_success_with_a_truncated_body_is_done_only_for_a_write(service, method, status):
    async def truncate_body(request):
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    outcome = service.call_tool(build_http_tool(service.url, method), truncate_body)
    assert outcome.status == status
    assert "could not be read" in outcome.content


def test_read_follows_a_limited_number_of_same_origin_redirects(service):
    async def handle_request(request):
        return web.Response(text="here") if request.path == "/new" else build_redirect(request.query["to"])

    assert service.call_tool(build_http_tool(service.url + "/?to=/new"), handle_request) == ToolOutcome("done", "here")

    async def redirect_forever(_request):
        return build_redirect("/")

    assert service.call_tool(build_http_tool(service.url), redirect_forever) == ToolOutcome(
        "failed", "The service redirected more than 5 times."
    )


def test_redirect_to_another_origin_is_not_followed(service):
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        outcome = service.call_tool(
            build_http_tool(service.url), build_redirect(f"http://127.0.0.1:{other.getsockname()[1]}/")
        )
        with pytest.raises(BlockingIOError):
            other.accept()
    assert outcome.status == "failed"


def test_cookies_do_not_pass_from_call_to_call(service):
    async def handle_request(_request):
        return web.Response(headers={"Set-Cookie": "account=acct-1"})

    async def call_twice():
        for _ in range(2):
            await prepare_and_call(build_http_tool(service.url.replace("127.0.0.1", "localhost")))

    service.serve_during(handle_request, call_twice())
    assert ["Cookie" in request.headers for request in service.requests] == [False, False]


def test_more_than_a_hundred_calls_run_concurrently(service):
    barrier = asyncio.Barrier(120)
    tool = build_http_tool(service.url)

    async def wait_at_barrier(_request):
        await barrier.wait()
        return web.Response()

    async def make_calls():
        return await asyncio.gather(*(prepare_and_call(tool) for _ in range(120)))

    assert {outcome.status for outcome in service.serve_during(wait_at_barrier, make_calls())} == {"done"}


def test_cancelling_stops_a_read(service):
    with pytest.raises(TimeoutError):
        service.serve_during(block_forever, asyncio.wait_for(prepare_and_call(build_http_tool(service.url)), 0.1))


@pytest.mark.parametrize(("approval", "is_asked"), [("always", True), ("never", False)])
def test_model_is_asked_for_its_reason_only_where_a_person_may_read_it(approval, is_asked):
    tool = build_http_tool("http://127.0.0.1/", "POST", approval=approval)
    assert ("tells them why" in tool.definition.description) == is_asked
