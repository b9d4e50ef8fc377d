"""Converts the points at which a CrewAI project waits for a person. An ambiguous case requires approval."""

from collections.abc import Mapping, Sequence

from crews.common.names import normalize_name
from crews.importer.project import CrewAIProject, flatten_values
from crews.importer.report import ImportReport, NoteLevel
from crews.providers.messages import Json

APPROVAL_SETTING = "tools_requiring_approval"


def add_final_review(project: CrewAIProject, report: ImportReport) -> None:
    """Set `human_input` on the last task if the project reviews its result in a way that no task shows."""
    tasks = list(project.tasks.values())
    is_set_on_task = any("human_input" in task for task in tasks)
    has_unresolved_review = "human_input" in project.checks.settings_in_code and not is_set_on_task
    if has_unresolved_review:
        report.add_note(
            NoteLevel.ACTION, "project", "The code sets `human_input` on tasks that can't be told. Check the reviews."
        )
    if has_unresolved_review or project.checks.reviews_result:
        tasks[-1]["human_input"] = True


def select_tools_requiring_approval(
    project: CrewAIProject, tools_by_agent: Mapping[str, Sequence[str]], all_tools: Sequence[str], report: ImportReport
) -> list[str]:
    """Return those of `all_tools` whose calls a person had to approve. `tools_by_agent` is keyed by CrewAI's names."""
    checks = project.checks
    crew_tool_names = list(checks.tool_names)
    is_set_on_agent = any(APPROVAL_SETTING in agent for agent in project.agents.values())
    if APPROVAL_SETTING in checks.settings_in_code and not is_set_on_agent:
        crew_tool_names.append(None)
    selected = _match_tools(crew_tool_names, all_tools, project, "project", report)
    for agent_name, agent in project.agents.items():
        names = [name if isinstance(name, str) else None for name in flatten_values(agent.get(APPROVAL_SETTING))]
        selected |= _match_tools(names, tools_by_agent[agent_name], project, f"agent {agent_name}", report)
    tools = [tool for tool in all_tools if tool in selected]
    for tool in tools:
        report.add_note(
            NoteLevel.CHANGED, f"tool {tool}", f"`{APPROVAL_SETTING}` gives it `approval: always`, for every agent."
        )
    return tools


def list_agent_tools(agent_id: str, agent: Json, stages: Json) -> list[str]:
    """Return the tools of `agent`, and of each stage that it works or may be picked for."""
    agent_stages = [stage for stage in stages.values() if stage.get("agent", agent_id) == agent_id]
    return list(dict.fromkeys(tool for component in (agent, *agent_stages) for tool in component.get("tools", ())))


def _match_tools(
    names: Sequence[str | None], tools: Sequence[str], project: CrewAIProject, location: str, report: ImportReport
) -> set[str]:
    """Return the `tools` that `names` refer to. As in CrewAI, case and punctuation are ignored."""
    runtime_names = project.checks.runtime_tool_names
    selected = set[str]()
    for name in names:
        if name is None:
            report.add_note(
                NoteLevel.ACTION, location, "Any tool may have needed approval, so all do. Remove those that don't."
            )
            return set(tools)
        key = normalize_name(name)
        matches = {tool for tool in tools if key in map(normalize_name, (tool, runtime_names.get(tool, tool)))}
        if not matches and name not in runtime_names:
            # Only a library or an MCP server knows the names of its tools.
            matches = {tool for tool in tools if tool not in runtime_names} or set(tools)
            tool_list = ", ".join(sorted(matches))
            outcome = f"so these do: {tool_list}" if matches else f"so add it to `{APPROVAL_SETTING}` yourself"
            report.add_note(
                NoteLevel.ACTION, location, f"“{name[:80]}” needs approval but matches no tool by name, {outcome}."
            )
        selected |= matches
    return selected
