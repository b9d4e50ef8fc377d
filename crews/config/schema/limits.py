"""The `sla`, `limits` and `models` sections of a crew file."""

from typing import Annotated, Literal

from pydantic import Field

from crews.config.schema.fields import Count, Dollars, Duration, RetryCount, Section, TextList


class SlaSpec(Section):
    critical: Duration = 300
    """The time allowed for a critical card."""
    high: Duration = 3600
    """The time allowed for a high-priority card."""
    normal: Duration = 4 * 3600
    """The time allowed for a normal card."""
    low: Duration = 24 * 3600
    """The time allowed for a low-priority card."""
    first_response: Duration | None = None
    """The time allowed until an agent or a person first writes to the requester, at any priority."""
    business_hours: TextList = []
    """The schedules whose open time counts towards deadlines. Without any, all time counts."""


class LimitsSpec(Section):
    max_handoffs: RetryCount = 4
    """The maximum number of times that agents may hand off a card or its subtasks."""
    max_subtasks: Annotated[int, Field(ge=1, le=200)] = 50
    """The maximum number of subtasks that one turn or one split may create."""
    max_depth: Annotated[int, Field(ge=1, le=10)] = 3
    """The maximum number of levels of subtasks and questions under a card."""
    max_tokens: Count = 200_000
    """The maximum input and output tokens for a card and its subtasks. Each requester message restarts the count."""
    max_cost: Dollars | None = None
    """The maximum cost of a card and its subtasks, in US dollars.

    Each requester message restarts the count. Every model needs a known price.
    """
    on_limit: Literal["escalate", "fail"] = "escalate"
    """Whether a card that reaches a limit is escalated to a person or fails."""
    daily_cost: Dollars = 50
    """The crew's maximum cost per UTC day, in US dollars. Cards wait once it is reached."""
    daily_tokens: Annotated[int, Field(ge=0, le=10**15)] = 50_000_000
    """The crew's maximum tokens per UTC day on models with no known price. Cards wait once it is reached."""


class PriceSpec(Section):
    input: Dollars
    """The price of a million input tokens, in US dollars."""
    output: Dollars
    """The price of a million output tokens, in US dollars."""
    cached_input: Dollars | None = None
    """The price of a million input tokens read from the cache, in US dollars. It defaults to `input`."""


class ModelSpec(Section):
    max_rpm: Count | None = None
    """The maximum number of this crew's calls to the model per minute, across all workers."""
    context_window: Annotated[int, Field(ge=1000, le=10**9)] | None = None
    """The size of the context window in tokens, for a model whose size is not published."""
    reads: list[Literal["images", "pdfs"]] | None = None
    """The attachment types that the model receives as files, not as text.

    The default is both, or only images for an unlisted model.
    """
    price: PriceSpec | None = None
    """The model's price, if it is not published or you pay a different one."""
