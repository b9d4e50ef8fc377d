"""Imports a crew's Python functions, from the crew file's directory or from the installed packages."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from crews.common.names import format_suggestion
from crews.common.tracebacks import describe_exception


def split_function_path(path: str) -> tuple[str, str]:
    """Return the module's name and the function's name in `path`, which is `module:function` or `module.function`."""
    module_name, _, name = path.replace(":", ".").rpartition(".")
    return module_name, name


def load_module(module_name: str, directory: str) -> ModuleType:
    """Import `module_name`, looking in the crew's `directory` first, or raise `ValueError`."""
    try:
        return importlib.import_module(_resolve_module_name(module_name, directory))
    except (Exception, SystemExit) as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and error.name and _has_module(directory, error.name):
            hint = f". To import a file beside it, write `from . import {error.name}`"
        raise ValueError(f"“{module_name}” can't be imported ({describe_exception(error)}){hint}") from error


def load_function(path: str, directory: str) -> Callable[..., Any]:
    """Import the function at the dotted `path`, looking in the crew's `directory` first, or raise `ValueError`."""
    module_name, name = split_function_path(path)
    module = load_module(module_name, directory)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        function_names = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise ValueError(f"“{module_name}” has no function “{name}”{format_suggestion(name, function_names)}")
    return function


def _resolve_module_name(module_name: str, directory: str) -> str:
    """Return the import name for `module_name`. Each `directory` is a package, so two crews can have a `tools.py`."""
    if not _has_module(directory, module_name):
        return module_name
    package = f"crew_{hashlib.sha256(directory.encode()).hexdigest()[:12]}"
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(Path(directory).absolute())]
        sys.modules.setdefault(package, module_from_spec(spec))
    return f"{package}.{module_name}"


def _has_module(directory: str, module_name: str) -> bool:
    module_path = Path(directory, *module_name.split("."))
    return bool(directory) and (module_path.with_suffix(".py").is_file() or (module_path / "__init__.py").is_file())
