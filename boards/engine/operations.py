"""Operations: the units of I/O that a worker performs for a task between two commits."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from uuid import UUID

from boards.cards.models.task import Task
from boards.cards.values import AttachmentInfo
from crews.agents.compaction import BYTES_PER_TOKEN
from crews.agents.turn import ToolUse
from crews.providers.messages import Json, ModelCall
from crews.tools.catalog import Tool
from routing.services.prediction import RouterPrediction

# Applies an operation's result to its task, in a commit. A prediction that it returns is an input to the task's next
# operation. It quotes other requesters' messages, so it is passed on in memory and never stored on the task.
TaskAction = Callable[[Task], RouterPrediction | None]


@dataclass(frozen=True, slots=True)
class PromptAttachment:
    """How one model call includes an attachment."""

    file: AttachmentInfo
    native_models: frozenset[str]  # the models that get the file itself
    text_bytes: int  # how much of its text the other models get
    image_tokens: int

    @property
    def tokens(self) -> int:
        return self.image_tokens + self.text_bytes // BYTES_PER_TOKEN


@dataclass(frozen=True, slots=True)
class ModelCallOperation:
    call: ModelCall
    delay: float = 0.0  # seconds to wait first, for a rate limit
    is_deadline_bound: bool = False  # its timeout is what is left of the agent's max_execution_time
    attachments: tuple[PromptAttachment, ...] = ()
    claim_detector: Callable[[str], bool] | None = None  # set on a streamed call; text that it flags is withheld


@dataclass(frozen=True, slots=True)
class ReadToolsOperation:
    uses: tuple[ToolUse, ...]
    secrets: Mapping[str, str]
    timeout: float


@dataclass(frozen=True, slots=True)
class WriteToolOperation:
    write_id: UUID
    attempt_number: int
    tool: Tool
    arguments: Json
    secrets: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class AsyncOperation:
    """Any other work that is too slow for a commit. It may be cancelled or repeated, and must not modify the task."""

    run: Callable[[], Awaitable[TaskAction]]  # returns the action that applies the result


Operation = ModelCallOperation | ReadToolsOperation | WriteToolOperation | AsyncOperation


@dataclass(frozen=True, slots=True)
class Execution:
    """An operation in flight, with the fencing token and lease that it runs under."""

    crew_id: int
    task_id: UUID
    fencing_token: int
    lease_deadline: float  # on the monotonic clock; after it, another worker may have the task
    operation: Operation
