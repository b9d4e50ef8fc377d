"""TLS verification and proxy support in webhook delivery."""

from contextlib import closing

import pytest
from django.test import override_settings

from tests.support.proxy import Proxy, TcpRelay, create_server_context, install_resolver


@pytest.fixture
def tls_receiver(receiver, tmp_path, monkeypatch):
    certificate_path, context = create_server_context(tmp_path, "hooks.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    with closing(TcpRelay(receiver.url, context)) as relay:
        yield relay


def send_test_event(app, url, expect):
    webhook = app.post("webhooks/", {"url": url})
    return app.post(f"webhooks/{webhook['id']}/test/", expect=expect)


def test_webhook_trusts_ssl_cert_file_and_still_verifies_the_host_name(app, receiver, tls_receiver, monkeypatch):
    install_resolver(monkeypatch).update({"hooks.test": "127.0.0.1", "other.test": "127.0.0.1"})
    send_test_event(app, f"https://hooks.test:{tls_receiver.port}/", 204)
    send_test_event(app, f"https://other.test:{tls_receiver.port}/", 409)
    assert len(receiver.received) == 1


def test_webhook_uses_the_proxy_which_never_gets_a_private_host(app, receiver, tls_receiver, monkeypatch):
    addresses = install_resolver(monkeypatch)
    with closing(Proxy(tls_receiver.url)) as proxy, override_settings(CREWBOARD_PRIVATE_WEBHOOKS=False):
        monkeypatch.setenv("https_proxy", proxy.url)
        test_path = f"webhooks/{app.post('webhooks/', {'url': 'https://hooks.test/'})['id']}/test/"
        app.post(test_path)
        addresses["hooks.test"] = "127.0.0.1"
        assert "private" in app.post(test_path, expect=409)["detail"]
    assert [head.split()[:2] for head in proxy.request_heads] == [["CONNECT", "hooks.test:443"]]
    assert len(receiver.received) == 1
