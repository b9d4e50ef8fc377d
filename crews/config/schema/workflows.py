"""The `workflows` section of a crew file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from crews.config.schema.agents import GuardrailSpec, Name, Phase
from crews.config.schema.fields import Condition, Id, JsonSchema, Section, Text, TextList


class SeatSpec(Section):
    agent: str
    """The agent's id."""
    directive: str = ""
    """This agent's part of the stage's task."""
    phase: Phase | None = None
    """The phase in which the agent works. It defaults to the agent's own `phase`."""


class StageSpec(Section):
    task: str = ""
    """The work to do. `{placeholders}` are filled from the crew's or the card's inputs."""
    expected_output: str = ""
    """A description of a good result."""
    agent: str | None = None
    """The assignee: an agent, a lookup, another workflow or `person`. By default, the classifier picks an agent."""
    agents: Annotated[list[SeatSpec], Field(min_length=1, max_length=20)] | None = None
    """Several agents that work in phases and communicate with `ask_teammate`. The last phase gives the result."""
    tool: str | None = None
    """A tool to call without a model. Its reply is the stage's result."""
    arguments: dict[str, Any] = {}
    """The arguments of `tool`. `{placeholders}` insert inputs, and `{stage}` or `{stage.field}` an earlier result."""
    after: TextList | None = None
    """The stages that this one follows. It defaults to the previous stage; `[]` starts it immediately."""
    join: Literal["all", "any"] = "all"
    """Whether the stage waits for all the stages in `after`, or starts on the first result."""
    when: Condition | None = None
    """An expression on earlier stages' results, `inputs` and `attributes`. The stage is skipped unless it is true."""
    context: TextList | None = None
    """The stages whose results this stage sees. It defaults to all those that it follows, directly or indirectly."""
    output: JsonSchema | None = None
    """A JSON Schema that the result must match."""
    output_file: Annotated[str, Field(max_length=200)] = ""
    """A file name under which the result can be downloaded from the card."""
    guardrails: list[GuardrailSpec] = []
    """The checks that the result must pass, in addition to the agent's own."""
    tools: TextList | None = None
    """The tools that replace the agent's own tools in this stage."""
    reviews: str | None = None
    """An earlier stage that this one approves or sends back with feedback. The result is the approved work."""
    max_rounds: Annotated[int, Field(ge=1, le=20)] = 3
    """The maximum number of reviews, or checks by a manager, after which the card is escalated to a person."""

    @model_validator(mode="after")
    def _validate_stage_kind(self) -> Self:
        if sum(kind is not None for kind in (self.agent, self.agents, self.tool)) > 1:
            raise ValueError("give at most one of agent, agents, tool")
        if self.arguments and not self.tool:
            raise ValueError("`arguments` goes with `tool`")
        if self.reviews and (self.agents or self.tool or self.output):
            raise ValueError("a review has one reviewer, and its output is a verdict")
        return self


class WorkflowSpec(Section):
    name: Name = ""
    """The name shown on the board."""
    handles: Text
    """The requests that the workflow handles. The router reads this."""
    process: Literal["sequential", "hierarchical"] = "sequential"
    """With `hierarchical`, the manager assigns each stage that an agent does, and checks its result."""
    manager: Id | None = None
    """The manager, which is an agent's id or a model as `provider/name`."""
    stages: Annotated[dict[Id, StageSpec], Field(min_length=1, max_length=500)]
    """The stages, by name. The last one that is not skipped gives the answer."""

    @model_validator(mode="after")
    def _validate_manager(self) -> Self:
        if (self.process == "hierarchical") != (self.manager is not None):
            raise ValueError("`process: hierarchical` and `manager` go together")
        return self
