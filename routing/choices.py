"""The states of the learned router, and its reasons for leaving a message to the LLM."""

from enum import StrEnum


class AbstainReason(StrEnum):
    """Why the learned router left a message to the LLM."""

    UNTRAINED = "untrained"
    UNFAMILIAR = "unfamiliar"
    NEEDS_LLM = "needs_llm"
    NONE_OF_THESE = "none_of_these"
    NOT_ALLOWED = "not_allowed"
    BELOW_THRESHOLD = "below_threshold"
    # The remaining reasons depend on the crew's state, not on the message.
    NO_EMBEDDER = "no_embedder"
    CREW_CHANGED = "crew_changed"
    SUSPENDED = "stepped_back"
    SPOT_CHECK = "audited"


class RouterState(StrEnum):
    """Whether a crew's learned router is routing tasks, and if not, why."""

    OFF = "off"
    UNTRAINED = "untrained"
    CREW_CHANGED = "crew_changed"
    SUSPENDED = "stepped_back"
    NO_EMBEDDER = "no_embedder"
    ACTIVE = "answering"
