"""Detecting messages that resemble those that the LLM split or gave a higher priority."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crews.common.embedder import FloatArray
from routing.learned.example import Example

# Both thresholds are low, because an unnecessary model call costs less than a delayed urgent message.
MIN_DEFERRAL_SCORE = 0.15
MIN_RELATIVE_SIMILARITY = 0.75


@dataclass(frozen=True)
class Deferral:
    flagged: NDArray[np.bool_]
    cleared: NDArray[np.bool_]
    """The examples that the LLM only routed. A user's label carries no information about priority."""

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> Self:
        flagged = np.array([example.leave_to_llm for example in examples])
        return cls(flagged, ~flagged & np.array([not example.checked for example in examples]))

    def should_defer(self, score: float, similarities: FloatArray) -> bool:
        """Return whether to leave a message to the LLM, given its deferral `score` and `similarities` to the examples.

        The score detects what many flagged examples share, such as an urgent tone. Similarity needs only one.
        """
        flagged = similarities[self.flagged].max(initial=0)
        cleared = similarities[self.cleared].max(initial=0)
        return bool(score >= MIN_DEFERRAL_SCORE or flagged > max(cleared, MIN_RELATIVE_SIMILARITY * similarities.max()))
