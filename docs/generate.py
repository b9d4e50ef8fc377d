"""Rewrite the parts of the docs that come from the code: `python docs/generate.py`."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

import django
from django.core.management import load_command_class

from boards.project.cli import list_commands
from boards.project.settings.env import DECLARED_VARIABLES
from crews.config.reference import render_fields_table, render_markdown_table
from crews.config.schema.crew import build_crew_json_schema
from crews.providers.messages import Json
from crews.providers.names import PROVIDERS

DOCS = Path(__file__).parent
GENERATED_MARKER = "<!-- What follows is written by `python docs/generate.py`. -->"


def render_generated_files() -> dict[Path, str]:
    """Return the full text of each generated file, by path. A page keeps its text above `GENERATED_MARKER`."""
    from crews.api.reference import render_rest_reference

    references = {
        "commands.md": render_command_reference(),
        "crew-file.md": render_crew_reference(),
        "rest.md": render_rest_reference(),
        "settings.md": render_settings_reference(),
    }
    files = {DOCS / "crew.schema.json": json.dumps(build_crew_json_schema(), ensure_ascii=False, indent=2) + "\n"}
    for name, reference in references.items():
        guide = (DOCS / name).read_text(encoding="utf-8").partition(GENERATED_MARKER)[0]
        files[DOCS / name] = f"{guide}{GENERATED_MARKER}\n\n{reference}"
    return files


def render_crew_reference() -> str:
    from crews.api.reference import build_anchor

    schema = build_crew_json_schema()
    section_paths: dict[str, str] = {}
    sections = [("", schema)]
    for path, section in sections:  # the loop appends nested sections
        for name, setting in section["properties"].items():
            for definition, suffix in _iterate_sections(setting):
                if definition not in section_paths:
                    section_paths[definition] = f"{path}.{name}{suffix}".removeprefix(".")
                    sections.append((section_paths[definition], schema["$defs"][definition]))

    def format_link(definition: str) -> str:
        return f"[settings](#{build_anchor(section_paths[definition])})"

    blocks = [
        f"### {f'`{path}`' if path else 'The top level'}\n\n{render_fields_table(section, format_link, 'Setting')}"
        for path, section in sections
    ]
    # In a crew file, null only ever means "left out".
    return "\n\n".join(["## Reference", *blocks]).replace(" or null |", " |") + "\n"


def _iterate_sections(setting: Json, suffix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the name of each definition that `setting` refers to, and the suffix of its key path."""
    if "$ref" in setting:
        yield setting["$ref"].rpartition("/")[2], suffix
    for choice in setting.get("anyOf", ()):
        yield from _iterate_sections(choice, suffix)
    for keyword, step in (("items", "[]"), ("additionalProperties", ".ID")):
        if isinstance(setting.get(keyword), dict):
            yield from _iterate_sections(setting[keyword], suffix + step)


def render_settings_reference() -> str:
    blocks = []
    for section in dict.fromkeys(variable.section for variable in DECLARED_VARIABLES):
        rows = (
            [f"`{variable.name}`", variable.default, variable.description]
            for variable in DECLARED_VARIABLES
            if variable.section == section
        )
        blocks += [f"## {section}", render_markdown_table(["Variable", "Default", "What follows from it"], rows)]
    providers = (
        [f"`{name}/…`", ", else ".join(f"`{key}`" for key in provider.key_variables), f"`{provider.url_variable}`"]
        for name, provider in PROVIDERS.items()
    )
    blocks += [
        "## Providers",
        render_markdown_table(["Models", "Key", "Another server for the calls, and the key"], providers),
    ]
    return "\n\n".join(blocks) + "\n"


def render_command_reference() -> str:
    blocks = [
        render_markdown_table(
            ["Command", "Does"], ([f"[`{name}`](#{name})", summary] for name, summary in list_commands().items())
        )
    ]
    for name in list_commands():
        parser = load_command_class("boards", name).create_parser("crewboard", name)
        blocks += [f"## {name}", (parser.description or "").strip(), *_render_usage(parser, f"crewboard {name}")]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_usage(parser: argparse.ArgumentParser, command: str, summary: str = "") -> Iterator[str]:
    """Yield the usage blocks of `command`. argparse's own help varies with the terminal and the Python version."""
    actions = [action for action in parser._actions if action.help != argparse.SUPPRESS and action.dest != "help"]
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help or "" for choice in action._choices_actions}
            for name, subparser in action.choices.items():
                yield from _render_usage(subparser, f"{command} {name}", summaries.get(name, ""))
            return
    words = [_format_argument(action) if action.required else f"[{_format_argument(action)}]" for action in actions]
    yield "\n".join(filter(None, ["```sh", summary and f"# {summary}", " ".join([command, *words]), "```"]))
    documented_actions = [action for action in actions if action.dest != "json" and (action.help or action.choices)]
    yield render_markdown_table(
        ["Argument", "Meaning"],
        ([f"`{_format_argument(action)}`", _describe_argument(action)] for action in documented_actions),
    )


def _format_argument(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    return " ".join(filter(None, [*action.option_strings[-1:], value]))


def _describe_argument(action: argparse.Action) -> str:
    return "; ".join(filter(None, [", ".join(f"`{choice}`" for choice in action.choices or ()), action.help]))


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "boards.project.settings"
    django.setup()
    for target, text in render_generated_files().items():
        target.write_text(text, encoding="utf-8")
