"""`Idempotency-Key` for POST requests: the first request runs, and each repeat gets its response.

A request first inserts an `IdempotencyRecord`, whose primary key lets only one of several simultaneous requests run, in
any process. The response is encrypted under a key that is derived from the caller's credential, which is not stored, so
an API key or a signing secret in it can be read only by the caller who was given it.
"""

import base64
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
from uuid import UUID

from cryptography.fernet import Fernet
from django.db import Error as DatabaseError
from django.db import IntegrityError
from django.http import HttpResponse, HttpResponseBase
from django.utils.crypto import salted_hmac
from rest_framework.exceptions import APIException

from crews.api.models import IdempotencyRecord
from crews.common.clock import get_current_time
from crews.common.exceptions import ApplicationError, InvalidInputError
from crews.common.idempotency import IDEMPOTENCY_KEY_HEADER, KEY_REUSED_ERROR, validate_idempotency_key
from crews.common.threads import detach_thread

REPLAYED_HEADER = "Idempotent-Replayed"
MAX_WAIT_SECONDS = 30.0  # of a repeat, for the first request to finish
_POLL_INTERVAL_SECONDS = 0.2
_UNFINISHED_MESSAGE = (
    f"The first request with this {IDEMPOTENCY_KEY_HEADER} has not finished. Send it again later. If the server was "
    "restarted meanwhile, check whether that request took effect, and if not, use a new key."
)
_INTERRUPTED_MESSAGE = (
    f"The first request with this {IDEMPOTENCY_KEY_HEADER} was interrupted by a server error. Check whether it took "
    "effect, and if not, use a new key."
)


class Idempotency(Enum):
    """How a POST action honours `Idempotency-Key`."""

    STORED_RESPONSE = auto()  # a repeat gets the first request's response
    # The same, and the action commits its change at most once for each `view.operation_id`, so it may run again after
    # a crash. That id is equal for all repeats of a request, and None without the header.
    OPERATION_ID = auto()
    HANDLED_BY_VIEW = auto()  # the action reads the key, and a repeat gets the current state of what was created
    IGNORED = auto()  # the action stores nothing


def _compute_hmac(purpose: str, *values: Any) -> bytes:
    message = json.dumps(values, sort_keys=True, default=str)
    return salted_hmac(f"crewboard.idempotency.{purpose}", message, algorithm="sha256").digest()


@dataclass(frozen=True)
class IdempotentRequest:
    record_id: str
    fingerprint: str
    cipher: Fernet = field(repr=False)

    @classmethod
    def from_key(cls, key: str, credential: str, path: str, content: Any) -> IdempotentRequest:
        """Identify a request. `content` is a JSON value that describes its query and its body."""
        validate_idempotency_key(key)
        scope = credential, path, key
        return cls(
            _compute_hmac("id", scope).hex(),
            _compute_hmac("fingerprint", scope, content).hex(),
            Fernet(base64.urlsafe_b64encode(_compute_hmac("encryption", scope))),
        )

    def run_once(
        self, run_view: Callable[[], HttpResponseBase], task_id: UUID | None, view_deduplicates: bool
    ) -> HttpResponseBase:
        """Return the stored response, or else call `run_view` and store its response. A 4xx is not stored.

        `view_deduplicates` says that the view commits `fingerprint` in the same transaction as its change, and skips a
        change that it has already made. Such a view is safe to run again after a crash.
        """
        if (stored_response := self._claim_record(task_id, view_deduplicates)) is not None:
            return stored_response
        unfinished_record = IdempotencyRecord.objects.filter(pk=self.record_id, encrypted_response=None)
        try:
            response = run_view()
            encrypted_response = self._encrypt_response(response)
        except ApplicationError, APIException:
            unfinished_record.delete()
            raise
        except Exception:
            with suppress(DatabaseError):
                unfinished_record.update(is_interrupted=True)
            raise
        with suppress(DatabaseError):  # the change is made, and this may be the only response that has its secret
            if not unfinished_record.update(encrypted_response=encrypted_response):
                return self._read_stored_response() or response  # a simultaneous repeat may have finished first
        return response

    def _claim_record(self, task_id: UUID | None, view_deduplicates: bool) -> HttpResponse | None:
        """Return the response of an earlier request, or None if this request is to run."""
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        values = {"fingerprint": self.fingerprint, "card_id": task_id, "created_at": get_current_time()}
        while time.monotonic() < deadline:
            try:
                record, is_created = IdempotencyRecord.objects.get_or_create(pk=self.record_id, defaults=values)
            except IntegrityError:  # another request inserted the record, was refused, and deleted it
                continue
            if record.fingerprint != self.fingerprint:
                raise InvalidInputError(KEY_REUSED_ERROR)
            if record.encrypted_response is not None:
                return self._decrypt_response(record.encrypted_response)
            if is_created or view_deduplicates:
                return None
            if record.is_interrupted:
                raise ApplicationError(_INTERRUPTED_MESSAGE)
            with detach_thread():
                time.sleep(_POLL_INTERVAL_SECONDS)
        raise ApplicationError(_UNFINISHED_MESSAGE)

    def _read_stored_response(self) -> HttpResponse | None:
        record = IdempotencyRecord.objects.filter(pk=self.record_id, fingerprint=self.fingerprint).first()
        return self._decrypt_response(record.encrypted_response) if record and record.encrypted_response else None

    def _encrypt_response(self, response: HttpResponseBase) -> str:
        if not isinstance(response, HttpResponse) or not (response.content or response.status_code == 204):
            raise TypeError(f"A {type(response).__name__} cannot be stored. Give the action Idempotency.IGNORED.")
        head = json.dumps({"status": response.status_code, "headers": dict(response.items())})
        return self.cipher.encrypt(head.encode() + b"\n" + response.content).decode()

    def _decrypt_response(self, encrypted_response: str) -> HttpResponse:
        head, _, content = self.cipher.decrypt(encrypted_response).partition(b"\n")
        response = HttpResponse(content, **json.loads(head))
        response[REPLAYED_HEADER] = "true"
        return response
