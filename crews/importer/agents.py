"""Converts a CrewAI agent to an agent of a crew file."""

import re

from crews.importer.approvals import APPROVAL_SETTING
from crews.importer.entries import COUNT_ADAPTER, RETRY_COUNT_ADAPTER, SettingsReader, drop_empty_values
from crews.importer.llms import convert_model_settings
from crews.importer.project import StaticInstance
from crews.importer.report import NoteLevel
from crews.importer.tools import pop_declared_tools
from crews.providers.messages import Json

CREWAI_PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_-]*)\}")
_EQUIVALENT_SETTINGS = {
    "max_iter": COUNT_ADAPTER,
    "max_rpm": COUNT_ADAPTER,
    "max_execution_time": COUNT_ADAPTER,
    "max_retry_limit": RETRY_COUNT_ADAPTER,
    "guardrail_max_retries": RETRY_COUNT_ADAPTER,
}


def convert_agent(entry: SettingsReader, key: str, implicit_tools: list[str]) -> Json:
    """Return the crew file's entry for the agent `key`, with `implicit_tools` added to its declared tools."""
    texts = {name: entry.pop_text(name) for name in ("role", "goal", "backstory")}
    # The classifier and teammates read `handles`, which is the same for every task, so it has no placeholders.
    handles = CREWAI_PLACEHOLDER.sub(r"(\1)", " ".join(": ".join(filter(None, [texts["role"], texts["goal"]])).split()))
    name = entry.pop_text("name")[:100]
    agent = {
        "name": name if name != key else "",
        "handles": handles or key,
        **texts,
        "max_output_tokens": entry.pop_count("max_tokens"),
        **convert_model_settings(entry, "llm"),
        "tools": list(dict.fromkeys([*pop_declared_tools(entry), *implicit_tools])),
        "allow_delegation": bool(entry.pop_boolean("allow_delegation")),
        **{setting: entry.pop_validated(setting, adapter) for setting, adapter in _EQUIVALENT_SETTINGS.items()},
        "inject_date": entry.pop_boolean("inject_date"),
        "memory": entry.pop_boolean("memory"),
        "planning": _convert_planning(entry),
        "guardrails": entry.pop_guardrails(),
    }
    if agent["guardrails"]:
        entry.add_note(
            NoteLevel.CHANGED, "Its guardrail now checks every stage that it works. In a crew, CrewAI never runs it."
        )
    entry.pop_value(APPROVAL_SETTING)  # it becomes a setting of the crew
    entry.report_unused_settings()
    return drop_empty_values(agent)


def _convert_planning(agent: SettingsReader) -> Json | bool | None:
    """Return the `planning` setting: a mapping from `planning_config`, True for the defaults, or None."""
    is_enabled = any([agent.pop_boolean("planning"), agent.pop_boolean("reasoning")])
    planning_config = agent.pop_value("planning_config")
    if planning_config is None:
        return is_enabled or None
    if isinstance(planning_config, StaticInstance):
        planning_config = planning_config.settings
    settings = planning_config if isinstance(planning_config, dict) else {}
    entry = SettingsReader(f"{agent.location}, planning_config", settings, agent.report)
    effort = entry.pop_text("reasoning_effort")
    max_steps = entry.pop_count("max_steps")
    planning = {
        "effort": effort if effort in ("low", "high") else "medium",
        "max_steps": max_steps and min(max_steps, 100),
        "max_replans": entry.pop_validated("max_replans", RETRY_COUNT_ADAPTER),
        "model": convert_model_settings(entry, "llm").get("model"),
    }
    entry.report_unused_settings()
    return drop_empty_values(planning)
