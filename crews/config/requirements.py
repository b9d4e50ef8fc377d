"""The inputs and tools that a destination needs before it can run."""

import json
import operator
from dataclasses import dataclass
from functools import lru_cache, reduce

from crews.config.crew_config import CrewConfig
from crews.config.placeholders import find_placeholders
from crews.config.schema.agents import AgentSpec
from crews.config.schema.workflows import StageSpec


@dataclass(frozen=True)
class Requirements:
    inputs: frozenset[str] = frozenset()
    unconnected_tools: frozenset[str] = frozenset()

    def __or__(self, other: Requirements) -> Requirements:
        return Requirements(self.inputs | other.inputs, self.unconnected_tools | other.unconnected_tools)

    def __and__(self, other: Requirements) -> Requirements:
        return Requirements(self.inputs & other.inputs, self.unconnected_tools & other.unconnected_tools)


def list_agent_inputs(spec: AgentSpec, after_dollar: bool = False) -> tuple[str, ...]:
    """Return the names of the placeholders in the prompt texts of the agent `spec`."""
    texts = (spec.role, spec.goal, spec.backstory, spec.perspective, spec.done_when)
    return tuple(find_placeholders(*texts, after_dollar=after_dollar))


@lru_cache(maxsize=4096)
def get_requirements(config: CrewConfig, destination: str) -> Requirements:
    """Return the inputs with no default and the unconnected tools that `destination` needs."""
    spec = config.spec
    requirements = Requirements()
    if agent := spec.agents.get(destination):
        requirements = Requirements(frozenset(list_agent_inputs(agent)), frozenset(agent.tools))
    if workflow := spec.workflows.get(destination):
        for name, stage in workflow.stages.items():
            requirements |= _get_stage_requirements(stage, config.graphs[destination].ancestors[name])
            requirements |= _get_assignee_requirements(config, stage)
        if workflow.manager:
            requirements |= get_requirements(config, workflow.manager)
    return Requirements(
        requirements.inputs.difference(spec.inputs), requirements.unconnected_tools.intersection(spec.unconnected_tools)
    )


def _get_stage_requirements(stage: StageSpec, ancestors: set[str]) -> Requirements:
    """Return what the settings of `stage` need. A placeholder for one of its `ancestors` is not an input."""
    directives = (seat.directive for seat in stage.agents or ())
    inputs = find_placeholders(stage.task, stage.expected_output, stage.output_file, *directives)
    argument_placeholders = find_placeholders(json.dumps(stage.arguments, ensure_ascii=False))
    inputs += [name for name in argument_placeholders if name.partition(".")[0] not in ancestors]
    return Requirements(frozenset(inputs), frozenset([stage.tool] if stage.tool else stage.tools or ()))


def _get_assignee_requirements(config: CrewConfig, stage: StageSpec) -> Requirements:
    """Return what the assignees of `stage` need or, if it names none, what all routable agents need in common."""
    if stage.tool:
        return Requirements()
    assignees = [stage.agent] if stage.agent else [seat.agent for seat in stage.agents or ()]
    if assignees:
        requirements = reduce(operator.or_, (get_requirements(config, assignee) for assignee in assignees))
    else:
        candidates = [
            get_requirements(config, key) for key in config.routable_destinations if key in config.spec.agents
        ]
        requirements = reduce(operator.and_, candidates) if candidates else Requirements()
    return requirements if stage.tools is None else Requirements(requirements.inputs)
