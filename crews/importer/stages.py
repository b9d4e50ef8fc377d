"""Converts CrewAI's tasks to the stages of a workflow."""

from pydantic import ValidationError

from crews.common.exceptions import ApplicationError
from crews.common.names import PERSON, normalize_name
from crews.importer.code.outputs import build_model_schema
from crews.importer.entries import BOOLEAN_ADAPTER, SettingsReader, assign_ids, drop_empty_values, generate_unique_id
from crews.importer.project import CrewAIProject, flatten_values, get_value_name
from crews.importer.report import ImportReport, NoteLevel
from crews.importer.tools import pop_declared_tools
from crews.providers.messages import Json


class StageBuilder:
    """Builds `stages` from a project's tasks, in CrewAI's execution order.

    An `async_execution` task starts when the previous synchronous task ends. The next synchronous task waits for all of
    the asynchronous ones.
    """

    def __init__(
        self,
        project: CrewAIProject,
        agent_ids: dict[str, str],
        implicit_tools: dict[str, list[str]],
        report: ImportReport,
    ):
        self.project = project
        self.agent_ids = agent_ids
        self.implicit_tools = implicit_tools
        self.stage_ids = assign_ids(project.tasks, "task", [], report)
        self.stages: Json = {}
        self._last_sync_stages: list[str] = []
        self._pending_async_stages: list[str] = []
        for name, settings in project.tasks.items():
            self._add_stage(self.stage_ids[name], SettingsReader(f"task {name}", settings, report))

    def _add_stage(self, key: str, task: SettingsReader) -> None:
        is_async = task.pop_boolean("async_execution")
        context = self._resolve_context(task)
        if is_async:
            if context is None:
                context = self._last_sync_stages or None
            after = [*self._last_sync_stages, *(name for name in context or () if name in self._pending_async_stages)]
        else:
            after = self._pending_async_stages or self._last_sync_stages
        stage = self._build_stage(key, task)
        if after != list(self.stages)[-1:]:
            stage["after"] = list(after)
        if context is not None:
            stage["context"] = list(context)
        self.stages[key] = stage
        if _has_human_input(task):
            review_id = generate_unique_id(f"{key}_review", [*self.stage_ids.values(), *self.stages])
            self.stages[review_id] = {"agent": PERSON, "reviews": key}
            task.add_note(
                NoteLevel.CHANGED, f"`human_input` is the stage {review_id}, in which a person reviews the result."
            )
        last_stages = list(self.stages)[-1:]
        if is_async:
            self._pending_async_stages = [*self._pending_async_stages, *last_stages]
        else:
            self._last_sync_stages = last_stages
            self._pending_async_stages = []
        task.report_unused_settings()

    def _build_stage(self, key: str, task: SettingsReader) -> Json:
        if not (description := task.pop_text("description")):
            raise ApplicationError(f"The {task.location} has no description that can be read, and a stage needs one.")
        if self.stage_ids.get(get_value_name(task.settings.get("name"))) == key:
            task.pop_value("name")
        agent = self._resolve_agent(task)
        tools = pop_declared_tools(task)
        markdown_instruction = "Write it in Markdown." if task.pop_boolean("markdown") else ""
        stage = {
            "agent": agent and self.agent_ids[agent],
            "task": description,
            "expected_output": f"{task.pop_text('expected_output')}\n{markdown_instruction}".strip(),
            "tools": tools and list(dict.fromkeys([*tools, *self.implicit_tools.get(agent, ())])),
            "output": _convert_output_schema(task),
            "output_file": task.pop_text("output_file")[-200:],
            "guardrails": task.pop_guardrails(),
        }
        return drop_empty_values(stage)

    def _resolve_agent(self, task: SettingsReader) -> str:
        """Return the CrewAI name of the agent that `task` refers to by name or role, or an empty string."""
        name = get_value_name(task.pop_value("agent")).strip()
        roles = {normalize_name(get_value_name(agent.get("role"))): key for key, agent in self.project.agents.items()}
        agents_by_alias = roles | {normalize_name(key): key for key in self.agent_ids}
        if agent_name := name and (name if name in self.agent_ids else agents_by_alias.get(normalize_name(name))):
            return agent_name
        problem = f"Its agent {name} is not defined" if name else "It names no agent"
        selector = "manager" if get_value_name(self.project.settings.get("process")) == "hierarchical" else "classifier"
        task.add_note(NoteLevel.CHANGED, f"{problem}, so the {selector} picks one.")
        return ""

    def _resolve_context(self, task: SettingsReader) -> list[str] | None:
        """Return the ids of the stages whose results `task` sees, or None if it sees every earlier result."""
        if "context" not in task.settings:
            return None
        names = list(dict.fromkeys(map(get_value_name, flatten_values(task.pop_value("context")))))
        earlier_stages = [self.stage_ids[name] for name in names if self.stage_ids.get(name) in self.stages]
        for name in (name for name in names if self.stage_ids.get(name) not in earlier_stages):
            task.add_note(NoteLevel.DROPPED, f"“{name[:80]}” in `context`, which is not an earlier task.")
        return earlier_stages if earlier_stages or not names else None


def _has_human_input(task: SettingsReader) -> bool:
    """Treat a value that can't be read as true, so that no review is lost."""
    value = task.pop_value("human_input")
    try:
        return BOOLEAN_ADAPTER.validate_python(value or False)
    except ValidationError:
        task.add_note(
            NoteLevel.ACTION, "`human_input` could not be read, so it counts as true. Remove the review if it is not."
        )
        return True


def _convert_output_schema(task: SettingsReader) -> Json:
    for setting in ("output_pydantic", "output_json", "response_model"):
        if not (model := task.pop_value(setting)):
            continue
        if schema := build_model_schema(model):
            message = f"`output` has the fields and types of {get_value_name(model)}, without its validators."
            task.add_note(NoteLevel.CHANGED, message)
            return schema
        message = f"`{setting}` ({get_value_name(model)}) could not be read. Write its JSON Schema as `output`."
        task.add_note(NoteLevel.ACTION, message)
    return {}
