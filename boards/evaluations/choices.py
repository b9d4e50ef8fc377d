"""The outcomes of evaluation cases, and the verdicts of a rollout's comparisons."""

from crews.common.choices import Choices


class CaseOutcome(Choices):
    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"
    FLAKY = "flaky"  # only in reports: some runs of the case passed and some failed
    ERROR = "error"  # the case could not run


class Verdict(Choices):
    """How a rollout's candidate compares with its baseline on one measure."""

    TOO_FEW = "too_few"
    NO_CLEAR_DIFFERENCE = "no_clear_difference"
    BETTER = "better"
    WORSE = "worse"
