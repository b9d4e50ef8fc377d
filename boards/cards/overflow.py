"""Decides whether the fallback agent may take a task from an agent that is at its concurrency limit."""

from boards.cards.models.task import Task
from crews.config.crew_config import CrewConfig
from crews.config.schema.knowledge import list_agent_collections
from routing.decision import DecisionSource


def is_overflow_enabled(task: Task, latest_config: CrewConfig) -> bool:
    """Return whether the router queued `task` for an agent, and its crew lets such a task overflow."""
    spec = task.config.spec
    route = task.route
    router_sources = (DecisionSource.RULE, DecisionSource.LEARNED, DecisionSource.LLM)
    is_routed = route is not None and route.by in router_sources and not task.handoffs
    # The scheduler offers tasks only to the latest version's fallback.
    has_fallback = spec.fallback == latest_config.spec.fallback != task.agent and all(
        spec.fallback in version.spec.agents for version in (task.config, latest_config)
    )
    return is_routed and has_fallback and spec.routing.overflow_after is not None and task.queue == task.agent


def find_missing_capabilities(task: Task, latest_config: CrewConfig) -> list[str]:
    """Name each tool and collection that the agent of `task` has and the fallback lacks, in either version."""
    missing = []
    for spec in (task.config.spec, latest_config.spec):
        if task.agent not in spec.agents:
            continue
        fallback_tools = spec.agents[spec.fallback].tools
        missing += [f"the tool {name}" for name in spec.agents[task.agent].tools if name not in fallback_tools]
        fallback_collections = list_agent_collections(spec, spec.fallback)
        collections = list_agent_collections(spec, task.agent)
        missing += [f"the collection {name}" for name in collections if name not in fallback_collections]
    return list(dict.fromkeys(missing))


def can_overflow(task: Task, latest_config: CrewConfig) -> bool:
    return is_overflow_enabled(task, latest_config) and not find_missing_capabilities(task, latest_config)
