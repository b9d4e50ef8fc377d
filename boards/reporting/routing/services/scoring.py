"""Measuring a crew's routing tiers on labelled messages. No task is created and no example is stored."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from boards.reporting.routing.services import preview
from crews.config.models import Crew
from crews.providers.call import close_clients
from routing.choices import AbstainReason
from routing.decision import Decision, DecisionSource
from routing.selectors.metrics import TIER_LABELS
from routing.services.examples import LabelledRow
from routing.services.prediction import predict_route

_MAX_CONCURRENT_CALLS = 16


@dataclass(frozen=True, slots=True)
class ScoredExample:
    row: LabelledRow
    tier_results: preview.TierResults
    decision: Decision
    correct: bool


def score_routing(
    crew: Crew, rows: Sequence[LabelledRow], use_llm: bool = True, advance: Callable[[int], None] = lambda _: None
) -> list[ScoredExample]:
    """Route each of `rows` and compare the decision with its label. `advance` receives the count of finished rows."""
    if crew.config.spec.routing.learn and predict_route(crew, (), "").doubt == AbstainReason.NO_EMBEDDER:
        from crews.common.embedder import get_shared_embedder

        get_shared_embedder(wait=True)
    return asyncio.run(_score_examples(crew, rows, use_llm, advance))


async def _score_examples(
    crew: Crew, rows: Sequence[LabelledRow], use_llm: bool, advance: Callable[[int], None]
) -> list[ScoredExample]:
    """Run the local tiers on one row at a time, so that their timing is accurate, and then the LLM on the rest."""
    spec = crew.config.spec
    semaphore = asyncio.Semaphore(min(_MAX_CONCURRENT_CALLS, spec.routing.max_concurrent))
    send_call = partial(preview.call_model_at_low_priority, crew.pk, crew.config)
    finished_count = 0

    def needs_llm(results: preview.TierResults) -> bool:
        return use_llm and results.decision.by == DecisionSource.FALLBACK

    async def score_row(row: LabelledRow, results: preview.TierResults) -> ScoredExample:
        nonlocal finished_count
        decision = results.decision
        if needs_llm(results):
            async with semaphore:
                decision = await preview.classify_with_llm(crew, row.text, results.prediction, send_call)
            finished_count += 1
            advance(finished_count)
        is_correct = decision.to == (row.destination or spec.fallback) and not decision.subtasks
        return ScoredExample(row, results, decision, is_correct)

    local_results = []
    for row in rows:
        results = await preview.preview_routing(crew, row.text, {}, llm="never")
        local_results.append(results)
        if not needs_llm(results):
            finished_count += 1
            advance(finished_count)
    try:
        return await asyncio.gather(*map(score_row, rows, local_results, strict=True))
    finally:
        await close_clients()


def summarize_routing_scores(examples: Sequence[ScoredExample]) -> dict[str, Any]:
    """Return the accuracy over `examples`, in total and by tier, as `routing test --json` prints it."""
    top_choice_hits = [
        prediction.choice == example.row.destination
        for example in examples
        if example.row.destination and (prediction := example.tier_results.prediction) and prediction.nearest
    ]
    hits_by_tier = {
        tier: [example.correct for example in examples if example.decision.by == tier] for tier in TIER_LABELS
    }
    local_seconds = sum(example.tier_results.local_seconds for example in examples)
    return {
        "rows": len(examples),
        "accuracy": sum(example.correct for example in examples) / len(examples),
        "learned_top_choice": sum(top_choice_hits) / len(top_choice_hits) if top_choice_hits else None,
        "ms_per_decision": round(1000 * local_seconds / len(examples), 3),
        "by": {tier: {"count": len(hits), "correct": sum(hits)} for tier, hits in hits_by_tier.items()},
    }
