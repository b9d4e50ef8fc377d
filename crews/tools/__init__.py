"""HTTP, MCP and Python tools. Users' Python tools import `ToolRefusal` from this package."""

from crews.tools.outcome import ToolRefusal

__all__ = ["ToolRefusal"]
