"""A real server, configured to run behind an HTTPS proxy."""

import json
import re

import httpx2

from tests.support.crews import build_support_crew
from tests.support.loopback import find_free_port

PUBLIC_URL = "https://board.example.com"


def test_behind_a_proxy_checks_pass_people_sign_in_probes_work_and_the_log_is_json(installation, shop):
    installation.environment |= {"CREWBOARD_ALLOWED_HOSTS": "web"}
    port = find_free_port()
    settings = {"CREWBOARD_URL": PUBLIC_URL, "CREWBOARD_LOG_FORMAT": "json", "CREWBOARD_LOG_LEVEL": "info"}
    server = installation.start_process("serve", "--port", port, **settings)
    link, server.url = (
        installation.wait_for_output(server, rf"{PUBLIC_URL}(/welcome/\S+)")[1],
        f"http://127.0.0.1:{port}",
    )
    api = installation.api(server)
    api.put("crews/support/", build_support_crew(shop.url))
    installation.environment |= settings
    assert "no issues (0 silenced)" in installation.run_command("check", "--deploy", "--fail-level", "WARNING").stdout

    def send_request(path, host="board.example.com", scheme="https", form=None, **headers):
        headers |= {"Host": host, **({"X-Forwarded-Proto": scheme} if scheme else {})}
        method = "POST" if form else "GET"
        return httpx2.request(method, server.url + path, data=form, headers=headers, trust_env=False, timeout=60)

    for scheme in ("https", None):  # not every proxy sends X-Forwarded-Proto
        page = send_request(link, scheme=scheme)
        assert "max-age" in page.headers["Strict-Transport-Security"]
    form = {"email": "first@example.com", "password": "a long way round"}
    form["csrfmiddlewaretoken"] = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    response = send_request(link, form=form, Origin=PUBLIC_URL, Cookie=page.headers["Set-Cookie"].partition(";")[0])
    assert response.status_code == 302
    assert {"Secure" in cookie for cookie in response.headers.get_list("Set-Cookie")} == {True}

    assert send_request("/sign-in/", scheme="http").headers["Location"] == f"{PUBLIC_URL}/sign-in/"
    assert "CREWBOARD_ALLOWED_HOSTS" in send_request("/sign-in/", "other.example").text
    assert send_request("/sign-in/", "web:8000", None).status_code == 200
    for probe in ("/healthz", "/metrics"):
        assert send_request(probe, "pod-7.example:8000", "http", Authorization=f"Bearer {api.key}").status_code == 200

    task, _ = (api.submit_and_wait("A private matter.", to="general") for _ in range(2))
    assert api.get("tasks/?limit=1")["next"].startswith(server.url)
    installation.wait_for_output(server, f'{task["id"]}", "event": "resolved"')
    lines = [json.loads(line) for line in server.log.read_text().splitlines() if line.startswith("{")]
    events = [event["kind"] for event in api.list_task_items(task, "events")]
    assert [line["event"] for line in lines if line.get("card") == task["id"]] == events
    assert not re.search("private matter|An answer from", server.log.read_text())
