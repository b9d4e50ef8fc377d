"""Matches the agents, tasks and crew that a project's code constructs to their entries in its YAML."""

from typing import Any

from crews.importer.project import CrewAIProject, StaticInstance, UnresolvedValue, flatten_values, get_value_name
from crews.importer.report import ImportReport, NoteLevel
from crews.providers.messages import Json

_IDENTIFYING_SETTINGS = {"Agent": "role", "Task": "description"}


def _is_instance_of(value: Any, kind: str) -> bool:
    return isinstance(value, StaticInstance) and value.name == kind


def _is_resolved_component(component: Any, kind: str) -> bool:
    """Return whether `component` is a `kind` instance whose `config` and identifying text are statically known."""
    if not _is_instance_of(component, kind):
        return False
    text = component.settings.get(_IDENTIFYING_SETTINGS[kind], "")
    return isinstance(component.settings.get("config", {}), dict) and isinstance(text, str)


class ProjectAssembler:
    def __init__(self, project: CrewAIProject, components: list[StaticInstance], report: ImportReport) -> None:
        self.project = project
        self.components = components
        self.report = report
        self.yaml_entries = {"Agent": project.agents, "Task": project.tasks}
        self.entries: dict[str, dict[str, Json]] = {"Agent": {}, "Task": {}}
        self.names: dict[StaticInstance, str] = {}

    def assemble_project(self) -> bool:
        """Update the project with what its code sets. Return whether every component could be matched."""
        crews = [instance for instance in self.components if _is_instance_of(instance, "Crew")]
        crew = crews[0] if crews else StaticInstance("Crew")
        if len(crews) > 1:
            self.report.add_note(
                NoteLevel.ACTION, "project", "The code makes several crews. Only the first is imported."
            )
        settings = {name: value for name, value in crew.settings.items() if value is not None}
        components_by_kind = {kind: flatten_values(settings.pop(f"{kind.lower()}s", None)) for kind in self.entries}
        unresolved_kinds = [
            kind
            for kind, listed_components in components_by_kind.items()
            if not (listed_components and all(_is_resolved_component(listed, kind) for listed in listed_components))
        ]
        for kind, listed_components in components_by_kind.items():
            for component in self.components if kind in unresolved_kinds else listed_components:
                if _is_resolved_component(component, kind):
                    self._register_component(component)
        if "Task" in unresolved_kinds:
            self.report.add_note(
                NoteLevel.ACTION, "crew", "Its list of tasks could not be read, so check the stages and their order."
            )
        self.project.settings = {name: self._resolve_references(value) for name, value in settings.items()}
        self._resolve_labels()
        expected_kinds = [kind for kind in unresolved_kinds if kind == "Agent" or components_by_kind[kind]]
        is_complete = all(self.yaml_entries[kind].keys() <= self.entries[kind].keys() for kind in expected_kinds)
        retained_tasks = set(self.project.tasks) if "Task" in unresolved_kinds else set()
        self.project.tasks = self._merge_entries("Task", retained_tasks)
        used_agent_names = {get_value_name(task.get("agent")) for task in self.project.tasks.values()}
        retained_agents = set(self.project.agents) if "Agent" in unresolved_kinds else used_agent_names
        self.project.agents = self._merge_entries("Agent", retained_agents)
        return is_complete and all(
            _is_resolved_component(component, component.name)
            for component in self.components
            if component.name in unresolved_kinds
        )

    def _register_component(self, component: StaticInstance) -> str:
        """Record `component` under its YAML key and return that name. As in CrewAI, the code overrides the YAML."""
        if component not in self.names:
            entries = self.entries[component.name]
            code_settings = {name: value for name, value in component.settings.items() if value is not None}
            candidate_names = [
                self._find_yaml_key(component),
                get_value_name(code_settings.get("name")),
                component.label,
                f"{component.name.lower()}_{len(entries) + 1}",
            ]
            unused_names = (candidate for candidate in candidate_names if candidate and candidate not in entries)
            self.names[component] = name = next(unused_names, candidate_names[-1])
            config = code_settings.pop("config", {})
            entries[name] = entry = dict(config) if isinstance(config, dict) else {"config": UnresolvedValue("config")}
            entry |= {setting: self._resolve_references(value) for setting, value in code_settings.items()}
        return self.names[component]

    def _find_yaml_key(self, component: StaticInstance) -> str:
        yaml_entries = self.yaml_entries[component.name].items()
        setting = _IDENTIFYING_SETTINGS[component.name]
        text = component.settings.get(setting)
        if "config" in component.settings:
            return next((key for key, entry in yaml_entries if entry is component.settings["config"]), "")
        return next((key for key, entry in yaml_entries if text and entry.get(setting) == text), "")

    def _resolve_references(self, value: Any) -> Any:
        """Return `value` with each agent and task instance replaced by its name."""
        if isinstance(value, list):
            return [self._resolve_references(item) for item in value]
        if _is_instance_of(value, "Task"):
            return self.names.get(value, value.label)
        return self._register_component(value) if _is_instance_of(value, "Agent") else value

    def _resolve_labels(self) -> None:
        """Replace the method names in tasks' `agent` and `context` with entry names, which may differ from them."""
        agents = {component.label: component for component in self.components if _is_instance_of(component, "Agent")}
        tasks = {component.label: name for component, name in self.names.items() if _is_instance_of(component, "Task")}
        for task in self.entries["Task"].values():
            if (agent := get_value_name(task.get("agent"))) and agent in agents and agent not in self.entries["Agent"]:
                task["agent"] = self._register_component(agents[agent])
            if isinstance(context := task.get("context"), list):
                names = map(get_value_name, context)
                task["context"] = [name if name in self.entries["Task"] else tasks.get(name, name) for name in names]

    def _merge_entries(self, kind: str, retained_keys: set[str]) -> dict[str, Json]:
        """Return the `kind` entries that the code constructs, plus the YAML entries in `retained_keys`.

        Report the rest.
        """
        yaml_entries = self.yaml_entries[kind]
        entries = self.entries[kind]
        for key in yaml_entries:
            if key not in entries and key not in retained_keys:
                self.report.add_note(NoteLevel.DROPPED, f"{kind.lower()} {key}", "The code leaves it out of the crew.")
        if retained_keys >= yaml_entries.keys():
            return yaml_entries | entries
        return entries | {
            key: entry for key, entry in yaml_entries.items() if key in retained_keys and key not in entries
        }
