"""The response schema for the learned router's status."""

from crews.common.schemas import ResponseSchema


class LearnedTier(ResponseSchema):
    state: str
    """`answering`, `off`, `untrained`, `crew_changed`, `stepped_back` or `no_embedder`."""
    message: str
    notes: list[str]
    examples: int
    """How many the router in use was fitted on."""
    threshold: float | None
    precision: float | None
    """Estimated on held-out examples."""
    embedder: str | None
