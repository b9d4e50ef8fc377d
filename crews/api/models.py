"""The stored responses of idempotent requests."""

from django.db import models


class IdempotencyRecord(models.Model):
    """A POST request that had an `Idempotency-Key`, and its response. It holds no text of either in the clear."""

    id = models.CharField(max_length=64, primary_key=True)  # an HMAC of the caller's credential, the path and the key
    fingerprint = models.CharField(max_length=64)  # an HMAC of the same values, the query and the body
    card_id = models.UUIDField(null=True, db_index=True)  # the record is deleted with this task
    encrypted_response = models.TextField(null=True)  # null until the request has succeeded
    is_interrupted = models.BooleanField(default=False)  # an unexpected error left the request's outcome unknown
    created_at = models.DateTimeField(db_index=True)
