"""The statuses of writes and approvals."""

from crews.common.choices import Choices


class WriteStatus(Choices):
    """The state of a write in the ledger."""

    SENDING = "sending"
    RETRYING = "retrying"  # between attempts
    DONE = "done"
    FAILED = "failed"  # known not to have taken effect
    UNKNOWN = "unknown"  # may have taken effect, so a person must settle it


class ApprovalStatus(Choices):
    """The state of an approval."""

    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    VOID = "void"  # the task changed before the approval was used
