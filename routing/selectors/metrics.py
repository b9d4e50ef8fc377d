"""The accuracy of each routing tier. Daily counters are maintained so that no page has to aggregate tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from crews.config.models import Crew
from crews.config.schema.crew import RuleSpec
from routing.decision import DecisionSource
from routing.models import DailyRoutingCounts, Outcome
from routing.services.drift import is_miss
from routing.services.examples import hash_text

METRICS_WINDOW_DAYS = 30
TIER_LABELS: dict[str, str] = {
    DecisionSource.RULE: "Rules",
    DecisionSource.LEARNED: "Learned",
    DecisionSource.LLM: "LLM",
    DecisionSource.FALLBACK: "Fallback",
}
MIN_RULE_SAMPLE_SIZE = 5
_MAX_CONFUSION_PAIRS = 10


class Measure(StrEnum):
    """What a daily routing counter counts. Its subject is a tier or a rule key, unless a comment says otherwise."""

    TASKS = "cards"
    MOVED = "moved"
    OVERFLOWED = "overflowed"
    ONLY_OVERFLOWED = "only_overflowed"
    CHECKED = "checked"
    CORRECT = "right"
    SPOT_CHECKS = "audits"  # no subject
    SPOT_CHECKS_AGREED = "agreed"  # no subject
    CONFUSED = "confused"  # the chosen destination and the correct one

    def build_key(self, *subjects: str) -> CounterKey:
        """Return the key of the counter for this measure of `subjects`."""
        return CounterKey(self, subjects)


class CounterKey(NamedTuple):
    measure: Measure
    subjects: tuple[str, ...]


def _deserialize_counts(records: list[dict[str, Any]]) -> Counter[CounterKey]:
    """Return the counters in `records`, a value of `DailyRoutingCounts.counts`."""
    return Counter({Measure(record["measure"]).build_key(*record["subjects"]): record["count"] for record in records})


def _serialize_counts(counts: Counter[CounterKey]) -> list[dict[str, Any]]:
    return [{"measure": key.measure, "subjects": key.subjects, "count": count} for key, count in counts.items()]


def compute_rule_key(rule: RuleSpec) -> str:
    """Return a hash of the content of `rule`, so that its counters survive reordering and restart after an edit."""
    return hash_text(rule.model_dump_json(exclude_defaults=True))[:12]


def iter_counter_keys(outcome: Outcome) -> Iterator[CounterKey]:
    """Yield the key of each daily counter that `outcome` adds one to."""
    tier = outcome.tier
    correct_destination = outcome.correct_destination
    was_moved = correct_destination != outcome.to and (
        correct_destination is not None or tier != DecisionSource.FALLBACK
    )
    for subject in (tier, *outcome.rules):
        yield Measure.TASKS.build_key(subject)
        if was_moved:
            yield Measure.MOVED.build_key(subject)
    if outcome.overflowed:
        yield Measure.OVERFLOWED.build_key(tier)
        if not was_moved:
            yield Measure.ONLY_OVERFLOWED.build_key(tier)
    if outcome.checked:
        yield Measure.CHECKED.build_key(tier)
        if not was_moved:
            yield Measure.CORRECT.build_key(tier)
    if outcome.sure_of and tier != DecisionSource.LEARNED:
        yield Measure.SPOT_CHECKS.build_key()
        if not is_miss(outcome):
            yield Measure.SPOT_CHECKS_AGREED.build_key()
    if was_moved and tier in TIER_LABELS:
        yield Measure.CONFUSED.build_key(outcome.to, correct_destination or "")


def save_outcomes(crew_id: int, outcomes: list[Outcome]) -> None:
    """Upsert `outcomes`, and replace their contributions to the daily counters. Call it in `lock_training_state`."""
    deltas: defaultdict[date, Counter[CounterKey]] = defaultdict(Counter)
    for previous in Outcome.objects.filter(pk__in=[outcome.pk for outcome in outcomes]):
        deltas[previous.day].subtract(iter_counter_keys(previous))
    for outcome in outcomes:
        deltas[outcome.day].update(iter_counter_keys(outcome))
    fields = [field.name for field in Outcome._meta.concrete_fields if field.name not in ("card", "crew", "day")]
    Outcome.objects.bulk_create(outcomes, update_conflicts=True, unique_fields=["card"], update_fields=fields)
    for day, counts in deltas.items():
        daily_counts, _ = DailyRoutingCounts.objects.get_or_create(crew_id=crew_id, day=day)
        daily_counts.counts = _serialize_counts(_deserialize_counts(daily_counts.counts) + counts)
        daily_counts.save()


@dataclass(frozen=True)
class Ratio:
    numerator: int
    denominator: int

    @property
    def fraction(self) -> float | None:
        return self.numerator / self.denominator if self.denominator else None


@dataclass(frozen=True)
class TierMetrics:
    key: str
    name: str
    share: Ratio
    stayed: Ratio
    overflowed: Ratio
    right: Ratio  # of the tasks that a user labelled


@dataclass(frozen=True)
class RuleMetrics:
    rule: RuleSpec
    moved: Ratio

    @property
    def is_mostly_handed_off(self) -> bool:
        return (
            bool(self.rule.to)
            and self.moved.denominator >= MIN_RULE_SAMPLE_SIZE
            and 2 * self.moved.numerator > self.moved.denominator
        )


@dataclass(frozen=True)
class RoutingMetrics:
    task_count: int
    calls_saved: int
    spot_checks: Ratio  # where the LLM or a person agreed with the learned router
    tiers: list[TierMetrics]
    days: list[tuple[date, list[TierMetrics]]]
    confusions: list[tuple[str, str, int]]
    rules: list[RuleMetrics]


def get_routing_metrics(crew: Crew, today: date) -> RoutingMetrics:
    """Return the routing metrics of `crew` for the METRICS_WINDOW_DAYS days that end with `today`."""
    days = [today - timedelta(days=offset) for offset in reversed(range(METRICS_WINDOW_DAYS))]
    rows = DailyRoutingCounts.objects.filter(crew=crew, day__gte=days[0])
    counts_by_day = {row.day: _deserialize_counts(row.counts) for row in rows}
    totals = sum(counts_by_day.values(), Counter[CounterKey]())
    tiers = _build_tier_metrics(totals)
    get_name = crew.config.get_display_name
    confusions = [
        (get_name(key.subjects[0]), get_name(key.subjects[1]) or "None of these", count)
        for key, count in totals.most_common()
        if key.measure == Measure.CONFUSED
    ]
    return RoutingMetrics(
        task_count=tiers[0].share.denominator,
        calls_saved=totals[Measure.TASKS.build_key(DecisionSource.LEARNED)],
        spot_checks=Ratio(totals[Measure.SPOT_CHECKS_AGREED.build_key()], totals[Measure.SPOT_CHECKS.build_key()]),
        tiers=tiers,
        days=[(day, _build_tier_metrics(counts_by_day.get(day, Counter()))) for day in days],
        confusions=confusions[:_MAX_CONFUSION_PAIRS],
        rules=[_build_rule_metrics(rule, totals) for rule in crew.config.spec.routing.rules],
    )


def _build_tier_metrics(counts: Counter[CounterKey]) -> list[TierMetrics]:
    total_count = sum(counts[Measure.TASKS.build_key(tier)] for tier in TIER_LABELS)
    metrics = []
    for tier, name in TIER_LABELS.items():
        tier_counts = {measure: counts[measure.build_key(tier)] for measure in Measure}
        task_count = tier_counts[Measure.TASKS]
        stayed = Ratio(task_count - tier_counts[Measure.MOVED] - tier_counts[Measure.ONLY_OVERFLOWED], task_count)
        overflowed = Ratio(tier_counts[Measure.OVERFLOWED], task_count)
        correct = Ratio(tier_counts[Measure.CORRECT], tier_counts[Measure.CHECKED])
        metrics.append(TierMetrics(tier, name, Ratio(task_count, total_count), stayed, overflowed, correct))
    return metrics


def _build_rule_metrics(rule: RuleSpec, counts: Counter[CounterKey]) -> RuleMetrics:
    key = compute_rule_key(rule)
    return RuleMetrics(rule, Ratio(counts[Measure.MOVED.build_key(key)], counts[Measure.TASKS.build_key(key)]))
