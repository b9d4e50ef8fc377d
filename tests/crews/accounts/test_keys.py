"""API keys and task tokens."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from crews.accounts.actor import build_roles
from crews.accounts.models import ApiKey
from crews.accounts.services.keys import authenticate_credential, create_key, create_task_token, revoke_key
from crews.common.exceptions import ApplicationError
from tests.support.api import ApiClient


def test_key_is_stored_only_as_a_hash(db):
    key = create_key("shop", build_roles("submitter"))
    assert authenticate_credential(key).name == "shop"
    assert key[3:] not in str(list(ApiKey.objects.values()))


def test_revoked_key_fails_to_authenticate_and_reusing_its_name_creates_a_new_actor(db):
    first = authenticate_credential(key := create_key("shop", build_roles("submitter")))
    with pytest.raises(ApplicationError, match="already a key"):
        create_key("shop", build_roles("admin"))
    revoke_key("shop")
    assert authenticate_credential(key) is None
    assert authenticate_credential(create_key("shop", build_roles("submitter"))).id != first.id


def test_task_token_authenticates_only_for_its_own_task():
    task_id, other_id = uuid4(), uuid4()
    assert authenticate_credential(create_task_token(task_id)).token_task_id == task_id
    assert authenticate_credential(create_task_token(task_id).replace(task_id.hex, other_id.hex)) is None


def test_last_use_is_recorded_at_most_once_a_minute(db, crewboard):
    key = create_key("shop", build_roles("submitter"))
    assert crewboard("key", "list").out.splitlines()[1].endswith("never")
    authenticate_credential(key)
    with CaptureQueriesContext(connection) as queries:
        authenticate_credential(key)
    assert len(queries) == 1
    ApiKey.objects.update(last_used_at=(previous_use := timezone.now() - timedelta(seconds=61)))
    authenticate_credential(key)
    assert ApiKey.objects.get().last_used_at > previous_use


def test_key_created_over_rest_is_returned_once_and_cannot_revoke_itself(app):
    client = ApiClient(app.url, app.post("keys/", {"name": "ci/nightly", "roles": {"*": "admin"}})["key"])
    listed_key = client.get("keys/")["results"][1]
    assert (listed_key["created_by"], bool(listed_key["last_used_at"]), client.key in str(listed_key)) == (
        "admin",
        True,
        False,
    )
    client.send_request("DELETE", "keys/ci/nightly/", expect=409)
    app.send_request("DELETE", "keys/ci/nightly/")
    client.get("keys/", expect=401)
