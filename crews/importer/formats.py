"""Finds and reads the crew in a project's files: in YAML, in JSON, inside a declarative flow, or in Python."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from crews.common.exceptions import ApplicationError
from crews.importer.code.crews import apply_python_settings
from crews.importer.files import JSON_SUFFIXES, YAML_SUFFIXES, ProjectFiles, find_files_by_stem, parse_data_file
from crews.importer.project import CrewAIProject, flatten_values, get_value_name, index_entries_by_name
from crews.importer.report import ImportReport, NoteLevel
from crews.providers.messages import Json

_FLOW_SCHEMA_PATTERN = re.compile(rb"schema[\"']?\s*:\s*[\"']?crewai\.flow/")
_STATE_FIELD = re.compile(r"\$\{\s*state\.(\w+)\s*\}")
_NO_CREW_MESSAGE = (
    "No CrewAI crew was found. It takes agents.yaml with tasks.yaml, crew.jsonc, "
    "a flow (schema: crewai.flow/v1) with an inline crew, or Python that makes a Crew from plain settings."
)


def find_project(files: ProjectFiles, report: ImportReport) -> CrewAIProject:
    """Return the only crew in `files`. Raises `ApplicationError` if there is none, or more than one."""
    flows = {
        flow_path: parse_data_file(files, flow_path)
        for flow_path, content in files.items()
        if flow_path.suffix != ".py" and _FLOW_SCHEMA_PATTERN.search(content)
    }
    readers = dict.fromkeys(find_files_by_stem(files, "agents", YAML_SUFFIXES), _read_yaml_project)
    readers |= dict.fromkeys(find_files_by_stem(files, "crew", JSON_SUFFIXES), _read_json_project)
    readers |= {path: _read_flow_project for path, flow in flows.items() if any(_iter_inline_crews(flow))}
    if len(readers) > 1:
        raise ApplicationError(
            f"There are several crews here, so import one at a time: {', '.join(map(str, readers))}."
        )
    for path in flows.keys() - readers.keys():
        report.add_note(NoteLevel.DROPPED, str(path), "The flow has no inline crew. Rebuild its methods as stages.")
    for path, read_project in readers.items():
        return read_project(files, path, report)
    for path in find_files_by_stem(files, "tasks", YAML_SUFFIXES):
        raise ApplicationError(f"{path} has no agents.yaml beside it.")
    project = CrewAIProject("", {}, {})
    apply_python_settings(project, files, report)
    if not (project.agents and project.tasks):
        raise ApplicationError(_NO_CREW_MESSAGE)
    return project


def _get_directory_name(path: PurePosixPath) -> str:
    return next((part for part in reversed(path.parent.parts) if part != "config"), "")


def _read_yaml_project(files: ProjectFiles, path: PurePosixPath, report: ImportReport) -> CrewAIProject:
    agents = index_entries_by_name(parse_data_file(files, path), "agent", str(path))
    tasks_path = next(
        (other for other in find_files_by_stem(files, "tasks", YAML_SUFFIXES) if other.parent == path.parent), None
    )
    tasks = index_entries_by_name(parse_data_file(files, tasks_path), "task", str(tasks_path)) if tasks_path else {}
    project = CrewAIProject(_get_directory_name(path), agents, tasks)
    apply_python_settings(project, files, report)
    if not project.tasks:
        raise ApplicationError(f"{path} has no tasks.yaml beside it.")
    return project


def _read_json_project(files: ProjectFiles, path: PurePosixPath, report: ImportReport) -> CrewAIProject:
    crew = _require_mapping(parse_data_file(files, path), str(path))
    agents = {}
    for name in map(get_value_name, flatten_values([crew.get("agents"), crew.get("manager_agent")])):
        candidates = find_files_by_stem(files, name, JSON_SUFFIXES)
        agent_paths = [other for other in candidates if other.parent in (path.parent / "agents", path.parent)]
        if agent_paths:
            agents[name] = _require_mapping(parse_data_file(files, agent_paths[0]), str(agent_paths[0]))
        elif name in flatten_values(crew.get("agents")):
            raise ApplicationError(f"{path} lists the agent “{name}”, but there is no agents/{name}.jsonc.")
    return _build_declared_project(crew | {"agents": agents}, _get_directory_name(path), path)


def _build_declared_project(crew: Json, name: str, path: PurePosixPath) -> CrewAIProject:
    agents = index_entries_by_name(crew.pop("agents", None), "agent", str(path))
    for key, agent in agents.items():
        agent |= _require_mapping(agent.pop("settings", None), f"{path}: the settings of {key}")
    return CrewAIProject(name, agents, index_entries_by_name(crew.pop("tasks", None), "task", str(path)), crew)


def _iter_inline_crews(flow: Any) -> Iterator[tuple[str, Json]]:
    """Yield the name and the action of each method of `flow` that defines a crew inline."""
    methods = flow.get("methods") if isinstance(flow, dict) else None
    for name, method in methods.items() if isinstance(methods, dict) else ():
        match method:
            case {"do": {"call": "crew", "with": dict()} as action}:
                yield name, action


def _read_flow_project(files: ProjectFiles, path: PurePosixPath, report: ImportReport) -> CrewAIProject:
    flow = parse_data_file(files, path)
    method, action = next(_iter_inline_crews(flow))
    for other in flow["methods"]:
        if other != method:
            report.add_note(
                NoteLevel.DROPPED, f"method {other}", f"Only the crew in {method} is imported. Add this as a stage."
            )
    for setting in sorted(flow.keys() - {"schema", "name", "methods", "state"}):
        report.add_note(NoteLevel.DROPPED, "flow", f"`{setting}`")
    for setting in sorted(flow["methods"][method].keys() - {"do", "start", "human_feedback"}):
        report.add_note(NoteLevel.DROPPED, f"method {method}", f"`{setting}`")
    project = _build_declared_project(action["with"], get_value_name(flow.get("name")), path)
    reviewed_methods = {
        name
        for name, definition in flow["methods"].items()
        if isinstance(definition, dict) and definition.get("human_feedback")
    }
    if reviewed_methods:
        is_first = flow["methods"][method].get("start") is True
        project.checks.add_flow_feedback(may_precede_crew=not is_first and reviewed_methods != {method})
    inputs = project.settings["inputs"] = _require_mapping(project.settings.get("inputs"), f"{path}: inputs")
    state = _require_mapping(
        _require_mapping(flow.get("state"), f"{path}: state").get("default"), f"{path}: state.default"
    )
    for name, value in _require_mapping(action.get("inputs"), f"{path}: inputs").items():
        inputs.pop(name, None)
        if "${" not in str(value):
            inputs[name] = value
        elif (field := _STATE_FIELD.fullmatch(str(value))) and field[1] in state:
            inputs[name] = state[field[1]]
        else:
            report.add_note(NoteLevel.CHANGED, f"input {name}", "The flow worked it out. Now each card gives it.")
    if "state" in flow:
        report.add_note(NoteLevel.DROPPED, "flow", "`state`, but for its defaults, which are now the crew's `inputs`.")
    return project


def _require_mapping(value: Any, location: str) -> Json:
    if value is not None and not isinstance(value, dict):
        raise ApplicationError(f"{location} must be a mapping of settings.")
    return value or {}
