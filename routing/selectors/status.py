"""Reporting whether a crew's learned router is active, and if not, why."""

from dataclasses import dataclass, field

from crews.config.crew_config import CrewConfig
from crews.config.models import Crew
from routing.choices import RouterState
from routing.models import FittedRouter, TrainingState
from routing.serializers import LearnedTier
from routing.services.schedule import find_changed_destinations


@dataclass(frozen=True)
class RouterStatus:
    state: RouterState
    message: str
    fitted: FittedRouter | None
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> LearnedTier:
        fitted = self.fitted or FittedRouter(examples=0)
        return LearnedTier(
            state=self.state,
            message=self.message,
            notes=self.notes,
            examples=fitted.examples,
            threshold=fitted.threshold,
            precision=fitted.precision,
            embedder=fitted.embedder,
        )


def get_router_status(crew: Crew) -> RouterStatus:
    from crews.common.embedder import get_embedder_unavailable_reason, get_shared_embedder

    config = crew.config
    fitted = FittedRouter.objects.filter(crew=crew).defer("data").first()
    if not config.spec.routing.learn:
        message = "The learned router is off, because the crew file says learn: false."
        return RouterStatus(RouterState.OFF, message, fitted)
    training_state = TrainingState.objects.filter(crew=crew).first() or TrainingState()
    embedder = get_shared_embedder(wait="unless_downloading")
    notes = [] if embedder else [f"The learned router runs on words alone. {get_embedder_unavailable_reason()}"]
    notes += filter(None, [training_state.note])

    state, message = _describe_state(config, fitted, training_state, embedder.name if embedder else None)
    return RouterStatus(state, message, fitted, notes)


def _describe_state(
    config: CrewConfig, fitted: FittedRouter | None, training_state: TrainingState, embedder_name: str | None
) -> tuple[RouterState, str]:
    """Return the state of a router whose crew has `learn` on, and a sentence that explains it."""
    if fitted is None:
        return RouterState.UNTRAINED, "The learned router has nothing to go on yet. It learns as cards are resolved."
    if changed := find_changed_destinations(fitted.label_descriptions, config):
        names = ", ".join(map(config.get_display_name, changed))
        message = f"The learned router waits for examples of what is new or redescribed: {names}."
        return RouterState.CREW_CHANGED, message
    if reason := training_state.suspended_reason:
        remedy = "It answers again once it agrees with the LLM, or is taught."
        return RouterState.SUSPENDED, f"The learned router has stepped back: {reason}. {remedy}"
    if fitted.embedder not in (None, embedder_name):
        message = f"The learned router answers nothing until it has “{fitted.embedder}” or is refitted."
        return RouterState.NO_EMBEDDER, message
    examples = "1 example" if fitted.examples == 1 else f"{fitted.examples:,} examples"
    if fitted.precision is None:
        shortfall = f"With {examples}, the learned router can't yet show {config.spec.routing.precision:.0%} precision"
        return RouterState.UNTRAINED, f"{shortfall}, so it answers nothing."
    precision = f"an estimated {fitted.precision:.1%} precision"
    return RouterState.ACTIVE, f"The learned router answers when it is sure, from {examples}, at {precision}."
