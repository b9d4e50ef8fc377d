"""The log formatter, for text or JSON. Log lines identify tasks by id, and contain no customer's text."""

import json
import logging
from datetime import UTC, datetime

from django.apps import apps

from crews.common.tracebacks import format_traceback

_EXTRA_LOG_FIELDS = ("crew", "card", "event")  # passed in a log call's `extra`


class RedactingFormatter(logging.Formatter):
    def __init__(self, as_json: bool = False, with_messages: bool = False) -> None:
        """With `with_messages`, tracebacks include exception messages, which may quote a customer."""
        super().__init__()
        self.as_json = as_json
        self.with_messages = with_messages

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = _redact_log_text(_format_log_message(record))
        fields = {name: str(value) for name in _EXTRA_LOG_FIELDS if (value := getattr(record, name, None))}
        if traceback_text := self._format_traceback(record):
            traceback_text = _redact_log_text(traceback_text)
        if self.as_json:
            entry = {"time": timestamp, "level": record.levelname.lower(), "logger": record.name, "message": message}
            exception_field = {"exception": traceback_text} if traceback_text else {}
            return json.dumps(entry | fields | exception_field, ensure_ascii=False)
        extra_text = "".join(f" {name}={value}" for name, value in fields.items())
        return f"{timestamp} {record.levelname} {record.name}: {message}{extra_text}\n{traceback_text}".rstrip()

    def _format_traceback(self, record: logging.LogRecord) -> str:
        if record.exc_info and (error := record.exc_info[1]):
            return format_traceback(error, self.with_messages)
        # A record from a Python tool's process has its traceback as text.
        return getattr(record, "exc_text" if self.with_messages else "exc_text_without_messages", None) or ""


def _format_log_message(record: logging.LogRecord) -> str:
    """Return the message of `record`, without the parts in which Django or asyncio would quote private data."""
    if resolver_match := getattr(getattr(record, "request", None), "resolver_match", None):
        # Django logs the path, which may contain a link's token or an e-mail address.
        url_arguments = resolver_match.kwargs
        task_names = ("card_id", "task_id", "task", "card")
        record.card = next((url_arguments[name] for name in task_names if name in url_arguments), None)
        return f"Status {getattr(record, 'status_code', 'unknown')} for /{resolver_match.route}"
    if record.name == "asyncio":  # its further lines quote a task's arguments and result
        return record.getMessage().partition("\n")[0]
    return record.getMessage()


def _redact_log_text(text: str) -> str:
    if not apps.ready:
        return text
    from boards.cards.runtime_config import redact_for_log

    return redact_for_log(text)
