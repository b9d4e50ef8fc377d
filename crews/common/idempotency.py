"""The rules for an `Idempotency-Key`, which REST and the submission of tasks share."""

from crews.common.exceptions import FieldError, InvalidInputError

IDEMPOTENCY_KEY_HEADER = "Idempotency-Key"
MAX_KEY_LENGTH = 255
KEY_REUSED_ERROR = FieldError(IDEMPOTENCY_KEY_HEADER, "was already used for a different request")


def validate_idempotency_key(key: str) -> None:
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise InvalidInputError(FieldError(IDEMPOTENCY_KEY_HEADER, f"must have 1 to {MAX_KEY_LENGTH} characters"))
