"""The builder's controls that select from a fixed set of options."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from boards.builder.forms.controls import FormControl, SubmittedForm, coerce_to_string_list
from crews.config.diff import ABSENT
from crews.config.document import KeyPath


@lru_cache(maxsize=4096)  # each rule and stage repeats the same options
def _render_option(value: str, label: str, is_selected: bool) -> SafeString:
    return format_html('<option value="{}"{}>{}</option>', value, " selected" if is_selected else "", label)


@dataclass(kw_only=True)
class Checkbox(FormControl):
    template = "builder/controls.html#checkbox"

    def _parse_value(self, submitted: SubmittedForm, key_path: KeyPath) -> Any:
        is_on = bool(submitted.get_text(self.name))
        if is_on == bool(self.effective_value):
            return self.value
        return ABSENT if is_on == bool(self.default) else is_on


@dataclass(kw_only=True)
class Select(FormControl):
    template = "builder/controls.html#select"

    choices: dict[Any, str]  # None is “not set”

    @property
    def options_html(self) -> SafeString:
        selected = self.effective_value
        options = self.choices if selected in self.choices else {selected: str(selected), **self.choices}
        return mark_safe(
            "".join(
                _render_option(_format_option_value(value), label, value == selected)
                for value, label in options.items()
            )
        )

    def _parse_value(self, submitted: SubmittedForm, key_path: KeyPath) -> Any:
        if (text := submitted.get_text(self.name)) == _format_option_value(self.effective_value):
            return self.value
        return next((value for value in self.choices if _format_option_value(value) == text), text) if text else ABSENT


def _format_option_value(value: Any) -> str:
    return "" if value is None else str(value)


@dataclass(kw_only=True)
class CheckboxGroup(FormControl):
    template = "builder/controls.html#checkbox_group"

    choices: dict[str, str]

    @property
    def options(self) -> list[tuple[str, str, bool]]:
        selected = coerce_to_string_list(self.effective_value)
        values = dict.fromkeys([*self.choices, *selected])
        return [(value, self.choices.get(value, value), value in selected) for value in values]

    def _parse_value(self, submitted: SubmittedForm, key_path: KeyPath) -> Any:
        previous = coerce_to_string_list(self.effective_value)
        checked = submitted.form.getlist(f"{self.name}:ticked")
        if set(previous) == set(checked):
            return self.value
        ordered = [value for value in dict.fromkeys([*previous, *checked]) if value in checked]
        return ordered if ordered or self.default else ABSENT
