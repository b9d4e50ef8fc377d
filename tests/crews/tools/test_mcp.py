import asyncio
import json
import logging
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from crews.common import exact_json
from crews.tools.arguments import prepare_arguments
from crews.tools.call import call_tool
from tests.crews.tools.helpers import BIND, SECRETS, TOKEN, build_tools, find_free_port, prepare_and_call, run_and_close

COMMAND = [sys.executable, str(Path(__file__).with_name("billing_server.py"))]
NAMES = ["refund", "process", "environment", "crash", "die", "text"]
STDIO = {"command": COMMAND, "env": {"SHOP_TOKEN": "${TOKEN}"}, "tools": NAMES}
MINIMAL_SERVER = {
    "command": [sys.executable, "-S", str(Path(__file__).with_name("minimal_server.py"))],
    "env": STDIO["env"],
    "tools": ["process", "wait_for", "flood"],
}
SUCCESS_RESULT = {"content": [{"type": "text", "text": "Done."}]}


def override_spec(tool, **settings):
    return replace(tool, spec=tool.spec.model_copy(update=settings))


@pytest.fixture(scope="module")
def stdio_tools(tmp_path_factory):
    return build_tools(tmp_path_factory.mktemp("crew"), mcp=STDIO, bind=BIND)


@pytest.fixture
def minimal_tools(tmp_path):
    return build_tools(tmp_path, mcp=MINIMAL_SERVER)


@pytest.fixture
def start_http(start_server, tmp_path):
    port = find_free_port()

    def start_http_server():
        start_server([*COMMAND, str(port)], port, cwd=tmp_path)
        return {"url": f"http://127.0.0.1:{port}/mcp", "tools": NAMES}

    return start_http_server


@pytest.fixture(params=["stdio", "http"])
def billing_tools(request, tmp_path):
    if request.param == "stdio":
        return request.getfixturevalue("stdio_tools")
    return build_tools(tmp_path, mcp=request.getfixturevalue("start_http")(), bind=BIND)


def test_each_allowed_tool_is_offered_without_its_bound_argument(stdio_tools):
    assert list(stdio_tools) == NAMES
    assert {tool.config_key for tool in stdio_tools.values()} == {"it"}
    assert stdio_tools["refund"].definition.description.startswith("Refund an invoice.")
    assert list(stdio_tools["refund"].definition.parameters["properties"]) == ["amount"]


def test_calls_share_a_server_and_are_bound_filtered_truncated_classified_and_sent_once(billing_tools):
    async def make_calls():
        processes = await asyncio.gather(*(prepare_and_call(billing_tools["process"]) for _ in range(3)))
        assert len({int(outcome.content) for outcome in processes}) == 1
        refund = await prepare_and_call(override_spec(billing_tools["refund"], fields=["account", "key"]), amount=5)
        assert json.loads(refund.content) == {"account": "acct-1", "key": "key-1"}
        assert (await prepare_and_call(billing_tools["text"], size=1_500_000)).content.endswith(
            "x [The reply was cut at 1 MB.]"
        )
        assert (await prepare_and_call(billing_tools["crash"])).status == "unknown"
        assert (await prepare_and_call(override_spec(billing_tools["crash"], writes=False))).status == "failed"
        assert await prepare_and_call(billing_tools["process"]) == processes[0]
        assert (await prepare_and_call(billing_tools["die"])).status == "unknown"

    run_and_close(make_calls())
    assert Path(billing_tools["die"].directory, "deaths").read_text() == "x"


def test_server_gets_only_its_own_environment_and_its_log_shows_no_secret(stdio_tools, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-tools")
    caplog.set_level(logging.INFO, "crews.tools")
    environment = json.loads(run_and_close(prepare_and_call(stdio_tools["environment"])).content)
    assert environment["SHOP_TOKEN"] == "[secret]"
    assert "OPENAI_API_KEY" not in environment
    assert "token: [secret]" in caplog.text
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("writes", [True, False])
def test_server_that_died_while_idle_is_started_again_and_stopped_at_the_end(minimal_tools, writes):
    async def make_calls():
        first = int((await prepare_and_call(minimal_tools["process"])).content)
        os.kill(first, signal.SIGKILL)
        return first, int((await prepare_and_call(override_spec(minimal_tools["process"], writes=writes))).content)

    first, second = run_and_close(make_calls())
    assert first != second
    assert not psutil.pid_exists(second)


def test_endless_message_is_refused_at_its_limit_and_the_server_replaced(minimal_tools):
    async def make_calls():
        return await prepare_and_call(override_spec(minimal_tools["flood"], writes=False)), await prepare_and_call(
            minimal_tools["process"]
        )

    flood, after = run_and_close(make_calls())
    assert (flood.status, "over 16 MB" in flood.content, after.status) == ("failed", True, "done")


def test_changed_secret_starts_a_new_server(minimal_tools):
    async def make_calls():
        return {
            int((await prepare_and_call(minimal_tools["process"], {"TOKEN": token})).content)
            for token in ("old-token", "new-token")
        }

    assert len(run_and_close(make_calls())) == 2


def test_timeout_replaces_the_server_but_lets_a_concurrent_write_finish(minimal_tools):
    async def make_calls():
        first = await prepare_and_call(minimal_tools["process"])
        concurrent_write = asyncio.create_task(prepare_and_call(minimal_tools["wait_for"], name="go"))
        assert (
            await prepare_and_call(override_spec(minimal_tools["wait_for"], timeout=0.5), name="never")
        ).status == "unknown"
        Path(minimal_tools["process"].directory, "go").touch()  # noqa: ASYNC240
        assert (await concurrent_write).status == "done"
        assert await prepare_and_call(minimal_tools["process"]) != first

    run_and_close(make_calls())


def test_write_to_a_server_that_is_down_is_unsent_and_works_once_it_is_back(start_http):
    process = build_tools(mcp=start_http())["process"]

    async def make_calls():
        server = psutil.Process(int((await prepare_and_call(process)).content))
        server.kill()
        server.wait()
        assert (await prepare_and_call(process)).status == "unsent"
        start_http()
        assert (await prepare_and_call(process)).status == "done"

    run_and_close(make_calls())


def test_tools_on_every_page_are_found_and_called_by_names_that_providers_would_refuse():
    tools_by_name = build_tools(mcp=MINIMAL_SERVER | {"tools": ["admin_users_list", "_1st"]})

    async def make_calls():
        return [(await prepare_and_call(tool)).content for tool in tools_by_name.values()]

    assert run_and_close(make_calls()) == ["admin.users/list", "1st"]


def build_legacy_mcp_handler(on_call):
    """Return a handler for the 2025 MCP protocol, with its handshake and sessions. `on_call` handles tool calls."""

    async def handle_request(request):
        message = await request.json() if request.method == "POST" else {}
        if message.get("method") == "tools/call":
            return on_call(message)
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "older", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "refund", "description": TOKEN, "inputSchema": {"type": "object"}}]},
        }.get(message.get("method"))
        if result is None:
            return web.Response(status=202 if message and "id" not in message else 405)
        headers = {"Mcp-Session-Id": "one", "Set-Cookie": "a=b"}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result}, headers=headers)

    return handle_request


def build_result_handler(result):
    return lambda rpc_request: web.json_response({"jsonrpc": "2.0", "id": rpc_request["id"], "result": result})


def build_error_handler(code):
    return lambda rpc_request: web.json_response(
        {"jsonrpc": "2.0", "id": rpc_request["id"], "error": {"code": code, "message": "no"}}
    )


@pytest.mark.parametrize(
    ("on_call", "status"),
    [
        (lambda _: web.Response(status=403), "failed"),
        (lambda _: web.Response(status=429), "unsent"),
        (lambda _: web.Response(status=502), "unknown"),
        (lambda _: web.Response(status=307, headers={"Location": "/next"}), "failed"),
        (lambda _: web.Response(text="<p>OK</p>"), "unknown"),
        (
            lambda rpc_request: web.json_response(
                {"jsonrpc": "2.0", "id": rpc_request["id"], "result": "x" * 17_000_000}
            ),
            "unknown",
        ),
        (build_error_handler(-32601), "failed"),
        (build_error_handler(-32602), "unknown"),
        (build_result_handler({"content": [{"type": "text", "text": '{"ok": false}'}]}), "failed"),
        (build_result_handler(SUCCESS_RESULT | {"structuredContent": {"status": "declined"}}), "failed"),
        (build_error_handler(-32603), "unknown"),
    ],
)
def test_write_over_http_is_classified_and_sent_once(service, on_call, status):
    async def make_calls():
        mcp = {"url": service.url, "headers": {"Authorization": "Bearer ${TOKEN}"}, "tools": ["refund"]}
        refund = (await asyncio.to_thread(build_tools, mcp=mcp))["refund"]
        assert refund.definition.description.split("\n")[0] == "[secret]"
        return await prepare_and_call(refund)

    assert service.serve_during(build_legacy_mcp_handler(on_call), make_calls()).status == status
    [rpc_request] = [request for request in service.requests if "tools/call" in request.body]
    assert rpc_request.headers["Authorization"] == f"Bearer {TOKEN}"
    assert "Cookie" not in rpc_request.headers


@pytest.mark.parametrize(
    ("text", "structured", "fields", "expected"),
    [
        ("Found it.", '{"balance": 19.90}', [], '{"balance": 19.90}\n\nFound it.'),
        ("Found card 4242.", '{"balance": 19.90, "card": 4242}', ["balance"], '{"balance": 19.90}'),
        ('{"balance":19.90}', '{"balance": 19.9}', [], '{"balance":19.90}'),
        ('{"balance":19.90,"card":1}', '{"balance": 19.9, "card": 1}', ["balance"], '{"balance": 19.90}'),
        ("Pro", '{"result": "Pro"}', [], "Pro"),
    ],
)
@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_agent_gets_structured_content_and_text_once_each(service, content_type, text, structured, fields, expected):
    def handle_call(rpc_request):
        result = f'{{"content": [{{"type": "text", "text": {json.dumps(text)}}}], "structuredContent": {structured}}}'
        message = f'{{"jsonrpc": "2.0", "id": {json.dumps(rpc_request["id"])}, "result": {result}}}'
        body = message if content_type == "application/json" else f"event: message\ndata: {message}\n\n"
        return web.Response(text=body, content_type=content_type)

    async def make_calls():
        mcp = {"url": service.url, "tools": ["refund"]}
        refund = (await asyncio.to_thread(build_tools, mcp=mcp, fields=fields))["refund"]
        return await call_tool(refund, exact_json.loads('{"amount": 5.50}'), {})

    assert service.serve_during(build_legacy_mcp_handler(handle_call), make_calls()).content == expected
    assert any('"amount":5.50' in request.body for request in service.requests)


def test_decimals_are_exact_in_both_directions_over_stdio():
    echo = build_tools(mcp=MINIMAL_SERVER | {"tools": ["echo"]})["echo"]
    outcome = run_and_close(call_tool(echo, exact_json.loads('{"amount": 5.50}'), SECRETS))
    assert '"arguments": {"amount": 5.50}' in outcome.content


def test_bound_value_takes_the_type_that_the_server_declares():
    echo = build_tools(mcp=MINIMAL_SERVER | {"tools": ["echo"]}, bind={"name": "id"})["echo"]
    assert prepare_arguments(echo, "{}", {"id": 42}) == {"name": "42"}


@pytest.mark.parametrize("rate_limited_method", ["initialize", "tools/list", "tools/call"])
def test_write_reports_the_retry_after_of_a_rate_limited_server(service, rate_limited_method):
    rate_limit_flags = []
    default_handler = build_legacy_mcp_handler(
        lambda rpc_request: web.json_response({"jsonrpc": "2.0", "id": rpc_request["id"], "result": SUCCESS_RESULT})
    )

    async def handle_request(request):
        if rate_limit_flags and rate_limited_method in await request.text():
            return web.Response(status=429, headers={"Retry-After": "90"})
        return await default_handler(request)

    async def make_calls():
        refund = (await asyncio.to_thread(build_tools, mcp={"url": service.url, "tools": ["refund"]}))["refund"]
        if rate_limited_method != "initialize":
            assert (await prepare_and_call(refund)).status == "done"
        rate_limit_flags.append(True)
        return await prepare_and_call(refund)

    outcome = service.serve_during(handle_request, make_calls())
    assert (outcome.status, outcome.retry_after) == ("unsent", 90)


@pytest.mark.parametrize(
    ("entry", "expected_error"),
    [
        ({"mcp": MINIMAL_SERVER | {"tools": ["proces"]}}, "no tool “proces”; did you mean process"),
        ({"mcp": MINIMAL_SERVER | {"tools": ["a_b"]}}, "no tool “a_b”"),
        ({"mcp": STDIO | {"env": {"A": "${ABSENT}"}}}, "crewboard secret set ABSENT"),
        ({"mcp": STDIO | {"command": ["./no-such-program"]}}, "can't be reached.*no-such-program"),
        ({"mcp": STDIO | {"command": [sys.executable, "-c", "exit('No licence')"]}}, "It said: No licence"),
        ({"mcp": STDIO | {"command": [sys.executable, "-c", "while input(): ..."]}, "timeout": 0.3}, "within 0.3 s"),
    ],
)
def test_server_that_cannot_be_used_is_refused_with_the_cause(entry, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        build_tools(**entry)


def test_secret_that_a_server_prints_instead_of_a_message_is_not_logged(caplog):
    command = [sys.executable, "-c", "import os; print(os.environ['SHOP_TOKEN'])"]
    with pytest.raises(ValueError, match="can't be reached"):
        build_tools(mcp=STDIO | {"command": command})
    assert TOKEN not in caplog.text


def test_server_that_refuses_the_token_is_reported_with_its_status(service):
    async def reject_token(_request):
        return web.Response(status=401)

    with pytest.raises(ValueError, match="HTTP 401"):
        service.serve_during(
            reject_token, asyncio.to_thread(build_tools, mcp={"url": service.url, "tools": ["refund"]})
        )
