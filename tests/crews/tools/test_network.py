"""Proxies, certificates and the private-address guard, for HTTP tools and MCP servers alike."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest
from aiohttp import web

from tests.crews.tools.helpers import build_http_tool, build_tools, prepare_and_call
from tests.crews.tools.test_mcp import SUCCESS_RESULT, build_legacy_mcp_handler
from tests.support.proxy import Proxy, TcpRelay, create_server_context, install_resolver

MCP_HANDLER = build_legacy_mcp_handler(
    lambda sent: web.json_response({"jsonrpc": "2.0", "id": sent["id"], "result": SUCCESS_RESULT})
)


@pytest.fixture(params=["http", "mcp"])
def call_url(request, service):
    """Call a tool of either kind at a URL that leads to `service`."""

    async def call_tool_at(url, tool_settings):
        if request.param == "http":
            tool = build_http_tool(url, "POST")
        else:
            tool = (await asyncio.to_thread(build_tools, mcp={"url": url, "tools": ["refund"]}))["refund"]
        service.requests.clear()
        return await prepare_and_call(replace(tool, **tool_settings))

    response = {} if request.param == "http" else MCP_HANDLER
    return lambda url, **tool_settings: service.serve_during(response, call_tool_at(url, tool_settings))


@pytest.fixture
def addresses(monkeypatch):
    return install_resolver(monkeypatch)


@pytest.fixture
def tls_service(service, tmp_path, monkeypatch):
    certificate_path, context = create_server_context(tmp_path, "shop.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    with closing(TcpRelay(service.url, context)) as relay:
        yield relay


def test_call_trusts_ssl_cert_file(call_url, tls_service, addresses):
    addresses["shop.test"] = "127.0.0.1"
    assert call_url(f"https://shop.test:{tls_service.port}/").status == "done"


def test_call_tunnels_through_the_proxy_with_its_credentials(call_url, tls_service, addresses, monkeypatch):
    with closing(Proxy(tls_service.url)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//ann:pass@"))
        assert call_url("https://shop.test/").status == "done"
    assert {head.split()[1] for head in proxy.request_heads} == {"shop.test:443"}
    assert all("Basic YW5uOnBhc3M=" in head for head in proxy.request_heads)


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("a.test", True), ("127.0.0.1", False), ("127.0.0.0/8", False)])
def test_no_proxy_exempts_a_host(call_url, service, monkeypatch, no_proxy, is_proxied):
    with closing(Proxy(service.url)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        assert call_url(service.url).status == "done"
    assert bool(proxy.request_heads) == is_proxied


def test_restricted_tool_sends_nothing_to_a_private_address(call_url, service):
    outcome = call_url(service.url, is_public_only=True)
    assert (outcome.status, "private" in outcome.content, service.requests) == ("failed", True, [])


def test_restricted_tool_connects_to_the_checked_address_under_its_own_name(
    call_url, service, tls_service, addresses, monkeypatch
):
    addresses["shop.test"] = "127.0.0.1"
    monkeypatch.setattr("crews.common.network.is_public_address", lambda address: address == "127.0.0.1")
    assert call_url(f"https://shop.test:{tls_service.port}/", is_public_only=True).status == "done"
    assert {request.headers["Host"] for request in service.requests} == {f"shop.test:{tls_service.port}"}


def test_refusal_by_the_proxy_is_unsent_and_shows_no_credentials(service, addresses, monkeypatch):
    monkeypatch.setenv("https_proxy", service.url.replace("//", "//ann:hunter2@"))
    outcome = service.call_tool(build_http_tool("https://shop.test/", "POST"), web.Response(status=403))
    assert (outcome.status, "403" in outcome.content, "hunter2" in outcome.content) == ("unsent", True, False)
