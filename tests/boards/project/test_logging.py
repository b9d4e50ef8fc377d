import json
import logging

from boards.project.logging import RedactingFormatter

PRIVATE_TEXT = "A private matter."


def raise_private_error(*_):
    try:
        int(PRIVATE_TEXT)
    except ValueError as cause:
        raise KeyError(PRIVATE_TEXT) from cause


def test_task_error_is_logged_with_its_id_and_traceback_and_without_its_text(app, caplog, monkeypatch):
    app.apply_crew()
    monkeypatch.setattr("boards.engine.commit.attempt.get_next_operation", raise_private_error)
    task = app.submit_and_wait(PRIVATE_TEXT, to="general")
    (record,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    line = json.loads(RedactingFormatter(as_json=True).format(record))
    assert (line["card"], line["level"]) == (task["id"], "error")
    assert all(part in line["exception"] for part in ("in raise_private_error", "ValueError", "KeyError"))
    assert PRIVATE_TEXT not in str(line) + RedactingFormatter().format(record)
    assert PRIVATE_TEXT in RedactingFormatter(with_messages=True).format(record)


def test_failed_request_is_logged_without_the_token_in_its_path(app, caplog, monkeypatch):
    monkeypatch.setattr("crews.accounts.views.authentication.get_valid_invitation", raise_private_error)
    assert app.http.get(f"{app.url}/welcome/a-live-token/").status_code == 500
    (line,) = map(RedactingFormatter().format, caplog.records)
    assert "Status 500 for /welcome/<slug:token>/" in line
    assert "a-live-token" not in line
