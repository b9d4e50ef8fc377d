"""Reads the settings of a CrewAI agent, task or crew, and assigns their ids."""

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from crews.common.names import normalize_name
from crews.importer.project import StaticInstance, UnresolvedValue, flatten_values, get_value_name
from crews.importer.report import ImportReport, NoteLevel
from crews.providers.messages import Json

# Lax, as CrewAI's own models are: "yes" is true and "10" is a number.
BOOLEAN_ADAPTER = TypeAdapter(bool)
COUNT_ADAPTER: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=1, le=10**8)])
RETRY_COUNT_ADAPTER: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, le=1000)])
_DOLLAR_PLACEHOLDER = re.compile(r"\$(\{[A-Za-z_][\w-]*\})")
_UNSUPPORTED_SETTING_NOTES: dict[str, tuple[NoteLevel, str]] = {
    "verbose": (NoteLevel.DROPPED, ": every step is in the card's history."),
    "knowledge_sources": (NoteLevel.ACTION, " is not carried over. Add the documents under `knowledge`."),
    "input_files": (NoteLevel.ACTION, " is not carried over. Add the documents under `knowledge`."),
    "condition": (NoteLevel.ACTION, " is code, so the stage now always runs. Write it as `when`."),
    "from_repository": (NoteLevel.ACTION, " is not carried over. Copy in the agent's texts and tools."),
}


class SettingsReader:
    """Removes each setting as it is read, so that the remaining ones can be reported as not converted."""

    def __init__(self, location: str, settings: Json, report: ImportReport) -> None:
        self.location = location
        self.report = report
        self.settings = dict(settings)

    def add_note(self, level: NoteLevel, message: str) -> None:
        self.report.add_note(level, self.location, message)

    def pop_value(self, name: str) -> Any:
        return self.settings.pop(name, None)

    def pop_validated[T](self, name: str, adapter: TypeAdapter[T]) -> T | None:
        """Remove and return the setting `name`. If `adapter` rejects its value, add a note and return None."""
        value = self.pop_value(name)
        try:
            return None if value is None else adapter.validate_python(value)
        except ValidationError as error:
            is_code = isinstance(value, UnresolvedValue | StaticInstance)
            cause = "only the running code knows it" if is_code else error.errors()[0]["msg"]
            self.add_note(NoteLevel.DROPPED, f"`{name}`: {cause}.")
            return None

    def pop_boolean(self, name: str) -> bool | None:
        return self.pop_validated(name, BOOLEAN_ADAPTER)

    def pop_count(self, name: str) -> int | None:
        return self.pop_validated(name, COUNT_ADAPTER)

    def pop_text(self, name: str) -> str:
        value = self.pop_value(name)
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            value = "\n".join(value)
        if value is not None and not isinstance(value, str | int | float):
            self.add_note(NoteLevel.ACTION, f"`{name}` could not be read as text. Write it in.")
            return ""
        text, replacement_count = _DOLLAR_PLACEHOLDER.subn(r"$ \1", get_value_name(value).strip())
        if replacement_count:
            self.add_note(
                NoteLevel.CHANGED, f"In `{name}`, a space now follows $, since ${{name}} is not a placeholder here."
            )
        return text

    def pop_guardrails(self) -> list[Json]:
        """Remove and convert the guardrails. Text becomes a judge, and a function is reported for manual conversion."""
        guardrails = flatten_values([self.pop_value("guardrail"), self.pop_value("guardrails")])
        for function in (guardrail for guardrail in guardrails if not isinstance(guardrail, str)):
            message = f"The guardrail {get_value_name(function)} is code. Add it under `guardrails`, as `python`."
            self.add_note(NoteLevel.ACTION, message)
        return [
            {"judge": guardrail.strip()} for guardrail in guardrails if isinstance(guardrail, str) and guardrail.strip()
        ]

    def report_unused_settings(self) -> None:
        for name in drop_empty_values(self.settings):
            level, explanation = _UNSUPPORTED_SETTING_NOTES.get(name, (NoteLevel.DROPPED, ""))
            self.add_note(level, f"`{name}`{explanation}")


def drop_empty_values(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if value not in (None, "", [], {})}


def generate_unique_id(preferred_id: str, used_ids: Collection[str]) -> str:
    """Return `preferred_id` as a valid id, with a numeric suffix if it matches one of `used_ids` once normalised."""
    base = "".join(filter(str.isprintable, preferred_id))[:64].strip()
    if not normalize_name(base):
        base = "unnamed"
    normalized_ids = set(map(normalize_name, used_ids))
    candidate = base
    number = 1
    while normalize_name(candidate) in normalized_ids:
        number += 1
        candidate = f"{base[:58]}_{number}"
    return candidate


def assign_ids(names: Collection[str], kind: str, reserved: list[str], report: ImportReport) -> dict[str, str]:
    """Map each of `names` to a unique id that is not `reserved`, and report each name that had to change."""
    ids: dict[str, str] = {}
    for name in names:
        ids[name] = generate_unique_id(name, [*reserved, *ids.values()])
        if ids[name] != name:
            message = f"It is called {ids[name]}, since its name is taken or not allowed."
            report.add_note(NoteLevel.CHANGED, f"{kind} {name}", message)
    return ids
