"""Suspending the learned router when its precision drops, and resuming it when it recovers."""

from collections.abc import Sequence
from math import comb

from crews.config.models import Crew
from routing.decision import DecisionSource
from routing.models import Outcome, TrainingState

SPOT_CHECK_RATE = 0.05
LLM_ERROR_RATE = 0.15  # the LLM may disagree at this rate with a router that is correct
DRIFT_SIGNIFICANCE_LEVEL = 0.01
# A short window detects a sudden drop quickly, and a long one detects a gradual decline.
SPOT_CHECK_WINDOWS = (10, 40)
ANSWER_WINDOWS = (50, 400)
_GOLDEN_RATIO = 0.6180339887


def is_spot_check(task_number: int) -> bool:
    """Return whether `task_number` is sampled for an LLM check. The sample is even, but follows no periodic pattern."""
    return task_number * _GOLDEN_RATIO % 1 < SPOT_CHECK_RATE


def check_drift(state: TrainingState, precision: float) -> None:
    """Suspend or resume the router, by testing the outcomes after `state.judged_after` against `precision`."""
    max_error_rate = 1 - precision
    max_disagreement_rate = max_error_rate + LLM_ERROR_RATE
    window = max(SPOT_CHECK_WINDOWS)
    spot_check_misses = _get_recent_misses(state, (DecisionSource.LLM, DecisionSource.FALLBACK), window)
    if state.suspended_reason:
        if len(spot_check_misses) == window and sum(spot_check_misses) <= max_disagreement_rate * window:
            resume_router(state)
    elif excess := _describe_excess_misses(spot_check_misses, SPOT_CHECK_WINDOWS, max_disagreement_rate):
        _set_suspended_reason(state, f"the LLM sent {excess} cards that it was sure of elsewhere")
    else:
        misses = _get_recent_misses(state, (DecisionSource.LEARNED,), max(ANSWER_WINDOWS))
        if excess := _describe_excess_misses(misses, ANSWER_WINDOWS, max_error_rate):
            _set_suspended_reason(state, f"people corrected {excess} cards that it routed")


def resume_router(state: TrainingState) -> None:
    if state.suspended_reason:
        _set_suspended_reason(state, "")


def _set_suspended_reason(state: TrainingState, reason: str) -> None:
    state.suspended_reason = reason
    state.judged_after = (
        Outcome.objects.filter(crew=state.crew_id).order_by("-card").values_list("card", flat=True).first()
    )
    Crew.objects.filter(pk=state.crew_id).increment_config_revision()


def _get_recent_misses(state: TrainingState, tiers: Sequence[str], count: int) -> list[bool]:
    """Return `is_miss` for the last `count` outcomes in `tiers` with a confident prediction, newest first."""
    confident = Outcome.objects.filter(crew=state.crew_id, sure_of__isnull=False).order_by("-card")
    if state.judged_after:
        confident = confident.filter(card__gt=state.judged_after)
    outcomes = [outcome for tier in tiers for outcome in confident.filter(tier=tier)[:count]]
    return [is_miss(outcome) for outcome in sorted(outcomes, key=lambda outcome: outcome.card, reverse=True)[:count]]


def is_miss(outcome: Outcome) -> bool:
    """Return whether the router's confident prediction was wrong.

    A handoff alone is not a miss, since a crew may be designed around handoffs.
    """
    return outcome.sure_of not in ([outcome.label] if outcome.checked else [outcome.to, outcome.final_destination])


def _describe_excess_misses(misses: Sequence[bool], windows: Sequence[int], rate: float) -> str | None:
    """Return "N of the last M" for the first of `windows` whose miss rate significantly exceeds `rate`, or None."""
    for window in windows:
        sample_size, miss_count = len(misses[:window]), sum(misses[:window])
        p_value = sum(
            comb(sample_size, n) * rate**n * (1 - rate) ** (sample_size - n) for n in range(miss_count, sample_size + 1)
        )
        if miss_count >= 5 and p_value < DRIFT_SIGNIFICANCE_LEVEL:
            return f"{miss_count} of the last {sample_size}"
    return None
