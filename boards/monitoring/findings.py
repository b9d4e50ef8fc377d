"""The result of one diagnostic check."""

from dataclasses import dataclass

from crews.common.choices import Choices


class FindingStatus(Choices):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    check: str
    status: FindingStatus
    message: str
    fix: str | None = None
