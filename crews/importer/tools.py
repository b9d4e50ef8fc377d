"""Converts CrewAI's tools, which are Python objects, to the names of unconnected tools."""

import re
from typing import Any
from urllib.parse import urlsplit

from crews.agents.builtins import BUILT_IN_NAMES
from crews.importer.entries import SettingsReader
from crews.importer.project import UNRESOLVED_TOOLS, StaticInstance, flatten_values, get_value_name

_WRAPPERS = ("Tool", "StructuredTool", "from_function", "from_langchain")


def pop_declared_tools(entry: SettingsReader) -> list[str]:
    return _list_tool_names(flatten_values(entry.pop_value("tools")))


def pop_implicit_tools(agent: SettingsReader) -> list[str]:
    """Remove and return the tools that `agent` keeps even in a task with its own: MCP servers, apps, code execution."""
    code = ["CodeInterpreterTool"] if agent.pop_boolean("allow_code_execution") else []
    return _list_tool_names(flatten_values([agent.pop_value("mcps"), agent.pop_value("apps"), code]))


def _list_tool_names(tools: list[Any]) -> list[str]:
    return list(dict.fromkeys(map(_derive_tool_name, tools)))


def _derive_tool_name(tool: Any) -> str:
    """Return a valid tool name for `tool`, which is a name, a URL, a mapping or a `StaticInstance`."""
    name = get_value_name(tool)
    if isinstance(tool, StaticInstance) and (tool.name in _WRAPPERS or tool.name.startswith("MCPServer")):
        name = get_value_name(tool.settings) or tool.label or name
    elif isinstance(tool, dict) and not name and len(tool) == 1:
        (name,) = tool
    if "://" in name:  # only the host is kept, because the rest of a URL may contain a key
        name = urlsplit(re.sub(r"[][]", "", name)).hostname or ""
    else:
        name = re.split(r"[:.]", name.partition("(")[0])[-1]
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-") or UNRESOLVED_TOOLS.name
    return (f"tool_{name}" if name[0].isdigit() or name in BUILT_IN_NAMES else name)[:64]
