import re
import runpy
import socket
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink
from django.conf import DEPRECATED_EMAIL_SETTINGS
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMessage, mailers
from django.test import override_settings
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from boards.project.settings import env
from crews.accounts.links import save_site_url
from tests.support.certificates import create_certificate
from tests.support.loopback import find_free_port

ROOT = Path(__file__).parents[3]
SERVERS = {"DATABASE_URL": "postgresql://db/crewboard", "REDIS_URL": "redis://redis"}


@pytest.fixture
def load_settings(monkeypatch):
    """A function that returns the settings that a new process would have with the given environment variables."""

    def load_settings(**variables):
        with monkeypatch.context() as patch:
            patch.setattr(env, "DECLARED_VARIABLES", [])
            for module in ("variables", "backends"):
                patch.setitem(sys.modules, f"boards.project.settings.{module}", None)  # restores the real module
                del sys.modules[f"boards.project.settings.{module}"]
            for name, value in (dict.fromkeys(SERVERS, "") | variables).items():
                patch.setenv(name, value)
            return runpy.run_path(str(ROOT / "boards/project/settings/__init__.py"))

    return load_settings


def test_invalid_value_gets_one_line_that_names_it_and_quotes_no_password(load_settings):
    for name, value, expected in [
        ("CREWBOARD_HOME", __file__, "a file, not a directory"),
        ("CREWBOARD_MAX_RUNS", "0", "whole number"),
        ("CREWBOARD_RETENTION_DAYS", "30 days", "whole number"),
        ("CREWBOARD_RETENTION_DAYS", "999999999", "100,000"),
        ("CREWBOARD_PRIVATE_WEBHOOKS", "ture", "true, false"),
        ("CREWBOARD_LOG_LEVEL", "loud", "warning, info or debug"),
        ("CREWBOARD_MODEL", "gpt-5", "no known provider"),
        ("CREWBOARD_URL", "board.example.com", "https://"),
        ("CREWBOARD_URL", "https://example.com/board", "no path"),
        ("CREWBOARD_URL", "http://[::1", "https://"),
        ("CREWBOARD_ALLOWED_HOSTS", "web:8000", "no scheme or port"),
        ("CREWBOARD_ALLOWED_ORIGINS", "https://a.example, *", "“*”"),
        ("EMAIL_URL", "smtps://me:hunter2@mail", "smtp+ssl://"),
        ("EMAIL_URL", "smtp://me:hunter2/x@mail", "%2F"),
        ("REDIS_URL", "redis://:hunter2#@redis", "%23"),
        ("REDIS_URL", "rediss://:hunter2@redis?ssl_cert_reqs=REQUIRED", "ssl_cert_reqs=required"),
        ("REDIS_URL", "", "is not. Set both"),
        ("DATABASE_URL", "mysql://me:hunter2@db/x", "postgresql://"),
        ("DATABASE_URL", "postgresql://me:hunter2/x@db/x", "password"),
    ]:
        with pytest.raises(ImproperlyConfigured) as error_info:
            load_settings(**SERVERS | {name: value})
        (line,) = str(error_info.value).splitlines()
        assert (name in line, expected in line, "hunter2" in line) == (True, True, False), line


def test_values_are_normalised(load_settings):
    settings = load_settings(
        CREWBOARD_URL="HTTPS://Board.example.com/ ", CREWBOARD_PRIVATE_WEBHOOKS="True", CREWBOARD_MAX_RUNS=""
    )
    assert (settings["CREWBOARD_URL"], settings["CREWBOARD_PRIVATE_WEBHOOKS"]) == ("https://board.example.com", True)
    assert settings["CREWBOARD_MAX_RUNS"] == 2000
    urls = ("smtp+tls://me:pw@mail", "smtp+ssl://mail", "smtp+ssl://mail:2465")
    ports = []
    for url in urls:
        with override_settings(MAILERS=load_settings(EMAIL_URL=url)["MAILERS"]):
            ports.append(mailers.default.port)
    assert ports == [587, 465, 2465]


def test_no_deprecated_mail_setting_is_defined(load_settings):
    assert DEPRECATED_EMAIL_SETTINGS & load_settings(EMAIL_URL="smtp+tls://me:pw@mail").keys() == set()


@pytest.mark.parametrize("scheme", ["smtp+tls", "smtp+ssl"])
def test_mail_goes_only_to_a_server_with_a_trusted_certificate_for_its_name(
    load_settings, scheme, tmp_path, monkeypatch
):
    certificate = create_certificate(tmp_path, "localhost")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate.path, certificate.key_path)
    tls_option = {"tls_context" if scheme == "smtp+tls" else "ssl_context": context}
    server = Controller(Sink(), hostname="127.0.0.1", port=find_free_port(), ready_timeout=30, **tls_option)

    def send_mail(host):
        with override_settings(MAILERS=load_settings(EMAIL_URL=f"{scheme}://{host}:{server.port}")["MAILERS"]):
            return EmailMessage("Subject", "Text", to=["a@example.com"]).send()

    server.start()
    try:
        with pytest.raises(ssl.SSLCertVerificationError, match=r"self.signed"):
            send_mail("localhost")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            send_mail("127.0.0.1")
        assert send_mail("localhost") == 1
    finally:
        server.stop()


def test_redis_namespace_differs_between_installations_and_not_between_processes(load_settings):
    def get_namespace(**variables):
        return str(load_settings(**SERVERS | {"CREWBOARD_SECRET_KEY": "first"} | variables)["REDIS_NAMESPACE"])

    namespaces = [
        get_namespace(),
        get_namespace(CREWBOARD_SECRET_KEY="second"),
        get_namespace(DATABASE_URL="postgresql://db/staging"),
        get_namespace(DATABASE_URL="postgresql://staging/crewboard"),
        get_namespace(REDIS_URL="redis://redis/1"),
    ]
    assert len(set(namespaces)) == len(namespaces)
    same_servers = {"DATABASE_URL": "postgresql://me:new@db:5432/crewboard", "REDIS_URL": "redis://:new@redis/0"}
    assert get_namespace(**same_servers) == namespaces[0]


def test_source_names_no_variable_that_is_not_declared():
    sources = [path for app in ("boards", "crews", "routing") for path in (ROOT / app).rglob("*.py")]
    mentioned_names = {name for path in sources for name in re.findall(r"CREWBOARD_[A-Z_]+", path.read_text("utf-8"))}
    assert mentioned_names - {variable.name for variable in env.DECLARED_VARIABLES} == set()


@pytest.mark.parametrize(
    ("variables", "allowed_hosts", "rejected_hosts"),
    [
        (
            {},
            ["localhost:8000", "board.localhost", "127.0.0.1", "[::1]:8000", "192.0.2.7:8000", "[2001:db8::7]"],
            ["board.example:8000", "web", "localhost.example", "127.0.0.1.example"],
        ),
        ({"CREWBOARD_URL": "http://board.example"}, ["board.example", "localhost"], ["other.example", "192.0.2.7"]),
        ({"CREWBOARD_ALLOWED_HOSTS": "web"}, ["web:8000", "127.0.0.1"], ["board.example"]),
        ({"CREWBOARD_ALLOWED_HOSTS": "*"}, ["board.example", "192.0.2.7"], []),
    ],
)
def test_http_and_websocket_answer_only_to_allowed_hosts(
    app, people, load_settings, variables, allowed_hosts, rejected_hosts
):
    person, server_url = people(), urlsplit(app.url)

    def can_open_websocket(host):
        connection = socket.create_connection((server_url.hostname, server_url.port))  # `host` is only the header
        headers = {"Cookie": person.cookie}
        try:
            with connect(f"ws://{host}/live/", sock=connection, origin=f"http://{host}", additional_headers=headers):
                return True
        except InvalidStatus:
            return False

    def get_outcome(host):
        page, health = (person.http.get(path, headers={"Host": host}) for path in ("/password/", "/healthz"))
        return page.status_code, can_open_websocket(host), health.status_code

    host_settings = {name: value for name, value in load_settings(**variables).items() if name.endswith("_HOSTS")}
    with override_settings(**host_settings):
        outcomes = {host: get_outcome(host) for host in allowed_hosts + rejected_hosts}
    expected = dict.fromkeys(allowed_hosts, (200, True, 200)) | dict.fromkeys(rejected_hosts, (400, False, 200))
    assert outcomes == expected


def test_link_starts_with_the_address_that_was_last_served(crewboard, tmp_path):
    with override_settings(CREWBOARD_HOME=tmp_path):
        assert crewboard("user", "invite", "a@example.com").out.startswith("http://127.0.0.1:8000/welcome/")
        save_site_url("http://127.0.0.1:9100")
        assert crewboard("user", "invite", "a@example.com").out.startswith("http://127.0.0.1:9100/welcome/")
