"""The keys of additive metrics, and the JSON in which a dictionary of them is stored."""

from collections import defaultdict
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, TypedDict

from django.db.models import Q
from pydantic import AfterValidator, PlainSerializer

from crews.common.json_queries import JsonArrayContains
from crews.common.typed_field import TypedField


class UsageMeasure(StrEnum):
    CALLS = "calls"
    TOKENS = "tokens"
    CACHED_TOKENS = "cached"
    COST = "cost"
    CACHE_SAVINGS = "saved"
    UNPRICED_CALLS = "unpriced"


class UsageKey(NamedTuple):
    """The key for one measure of one agent's calls to one model."""

    measure: UsageMeasure
    agent: str  # empty for the router
    model: str


class HandoffKey(NamedTuple):
    """The key for the number of requests that `source` handed off to `destination`."""

    source: str
    destination: str


type MetricKey = str | UsageKey | HandoffKey


class _StoredUsage(TypedDict):
    agent: str
    model: str
    amounts: dict[UsageMeasure, int]


class _StoredHandoff(TypedDict):
    source: str
    destination: str
    count: int


class _StoredCounts(TypedDict):
    named: dict[str, int]
    usage: list[_StoredUsage]
    handoffs: list[_StoredHandoff]


def _deserialize_counts(stored: _StoredCounts) -> dict[MetricKey, int]:
    counts = dict[MetricKey, int](stored["named"].items())
    for usage in stored["usage"]:
        for measure, amount in usage["amounts"].items():
            counts[UsageKey(measure, usage["agent"], usage["model"])] = amount
    for handoff in stored["handoffs"]:
        counts[HandoffKey(handoff["source"], handoff["destination"])] = handoff["count"]
    return counts


def _serialize_counts(counts: dict[MetricKey, int]) -> _StoredCounts:
    stored = _StoredCounts(named={}, usage=[], handoffs=[])
    amounts_by_caller = defaultdict[tuple[str, str], dict[UsageMeasure, int]](dict)
    for key, amount in counts.items():
        if isinstance(key, UsageKey):
            amounts_by_caller[key.agent, key.model][key.measure] = amount
        elif isinstance(key, HandoffKey):
            stored["handoffs"].append(_StoredHandoff(source=key.source, destination=key.destination, count=amount))
        else:
            stored["named"][key] = amount
    for (agent, model), amounts in amounts_by_caller.items():
        stored["usage"].append(_StoredUsage(agent=agent, model=model, amounts=amounts))
    return stored


def build_counts_field() -> Any:
    """Return a column for a `dict[MetricKey, int]`."""
    kind = Annotated[_StoredCounts, AfterValidator(_deserialize_counts), PlainSerializer(_serialize_counts)]
    return TypedField(kind, default=dict)


def build_tag_filter(tag: str) -> Q:
    """Match the task metrics that have `tag`."""
    return Q(JsonArrayContains("tags", tag))


def build_usage_filter(agent: str, model: str | None) -> Q:
    """Match the task metrics in which `agent` called `model`, or any model if `model` is not set."""
    usage = {"agent": agent, "model": model} if model else {"agent": agent}
    return Q(JsonArrayContains("amounts", usage, key="usage"))


def build_handoff_filter(source: str | None, destination: str) -> Q:
    """Match the task metrics with a handoff to `destination` from `source`, or from any agent if it is not set."""
    handoff = {"source": source, "destination": destination} if source else {"destination": destination}
    return Q(JsonArrayContains("amounts", handoff, key="handoffs"))
