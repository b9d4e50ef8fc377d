"""The intermediate representation of a CrewAI crew, which is the same for every source format."""

from dataclasses import dataclass, field
from typing import Any

from crews.common.exceptions import ApplicationError
from crews.providers.messages import Json


@dataclass(frozen=True)
class UnresolvedValue:
    """A value that is known only at run time. Only its name is kept, because its source may contain a key."""

    name: str


UNRESOLVED_TOOLS = UnresolvedValue("unread_tools")


@dataclass(eq=False)
class StaticInstance:
    """An object that the project's code constructs, such as `LLM(model="gpt-5")`."""

    name: str
    settings: Json = field(default_factory=dict)
    arguments: list[Any] = field(default_factory=list)
    label: str = ""  # the variable or the function that first held it


@dataclass
class HumanChecks:
    """The points at which a project waits for a person, other than the settings of its agents and tasks."""

    tool_names: list[str | None] = field(default_factory=list)  # of tools that need approval; None means all
    reviews_result: bool = False
    runtime_tool_names: dict[str, str] = field(default_factory=dict)  # by the name of the tool's class or function
    settings_in_code: set[str] = field(default_factory=set)  # every name that the Python assigns a value to

    def add_flow_feedback(self, may_precede_crew: bool) -> None:
        """Record a flow's `human_feedback`. If it may decide whether the crew runs, every tool needs approval."""
        self.reviews_result = True
        if may_precede_crew:
            self.tool_names.append(None)


@dataclass
class CrewAIProject:
    name: str
    agents: dict[str, Json]
    tasks: dict[str, Json]  # in the order that they run
    settings: Json = field(default_factory=dict)  # the crew's own
    checks: HumanChecks = field(default_factory=HumanChecks)


def flatten_values(value: Any) -> list[Any]:
    """Return `value` as a flat list, without None and empty strings."""
    if isinstance(value, list):
        return [item for element in value for item in flatten_values(element)]
    return [] if value is None or value == "" else [value]


def get_value_name(value: Any) -> str:
    """Return the name that `value` refers to, whether it is a scalar, a mapping or an object, or an empty string."""
    if isinstance(value, dict):
        return get_value_name(
            next((value[key] for key in ("name", "tool_type", "python", "url") if value.get(key)), "")
        )
    return str(value if isinstance(value, str | int | float) else getattr(value, "name", ""))


def index_entries_by_name(entries: Any, kind: str, path: str) -> dict[str, Json]:
    """Return the agents or tasks in `entries` by name.

    They may be a mapping or a list, optionally under a top-level `agents` or `tasks` key. `kind` and `path` appear in
    errors.
    """
    if isinstance(entries, dict) and list(entries) == [f"{kind}s"]:
        entries = entries[f"{kind}s"]
    if isinstance(entries, list):
        names = [isinstance(entry, dict) and get_value_name(entry.get("id") or entry.get("name")) for entry in entries]
        pairs = [
            (name or f"{kind}_{number}", entry)
            for number, (name, entry) in enumerate(zip(names, entries, strict=True), 1)
        ]
        if len(entries := dict(pairs)) < len(pairs):
            raise ApplicationError(f"{path}: two {kind}s have the same name.")
    if not isinstance(entries, dict) or not entries:
        raise ApplicationError(f"{path}: there are no {kind}s in it.")
    for name, entry in entries.items():
        if not isinstance(entry, dict):
            raise ApplicationError(f"{path}: the {kind} “{name}” must be a mapping of settings; check its indentation.")
    return entries
