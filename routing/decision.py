"""The routing decision that every tier returns."""

from dataclasses import dataclass, replace
from enum import StrEnum

from crews.common.choices import Choices
from crews.config.crew_config import CrewConfig
from crews.config.schema.fields import Priority


class DecisionSource(Choices):
    """Who or what chose a task's destination."""

    CALLER = "caller"
    RULE = "rule"
    LEARNED = "learned"
    LLM = "llm"
    FALLBACK = "fallback"
    PERSON = "person"


class FallbackCode(StrEnum):
    """The causes of a fallback decision that other code acts on."""

    NONE_FITS = "none_fits"
    CLASSIFIER_FAILED = "classifier_failed"


@dataclass(frozen=True, slots=True)
class Decision:
    to: str
    by: DecisionSource
    confidence: float
    reason: str
    priority: Priority | None = None  # the classifier's estimate, which may raise the task's priority
    subtasks: tuple[tuple[str, str], ...] = ()  # of a split request: destination and message; `to` is the fallback
    code: FallbackCode | None = None

    def append_notes(self, notes: list[str]) -> Decision:
        return replace(self, reason="; ".join([self.reason.rstrip("."), *notes])) if notes else self


def build_fallback_decision(
    config: CrewConfig,
    reason: str,
    confidence: float = 0.0,
    priority: Priority | None = None,
    code: FallbackCode | None = None,
) -> Decision:
    return Decision(config.spec.fallback, DecisionSource.FALLBACK, confidence, reason, priority, code=code)
