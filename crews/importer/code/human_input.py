"""Finds where a project's Python asks a person for approval, and the names that its tools have at run time.

It walks every syntax tree completely, so it also sees code that `StaticInterpreter` never reaches.
"""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress

from crews.importer.code.values import FunctionNode, get_last_identifier
from crews.importer.files import ProjectFiles
from crews.importer.project import HumanChecks, get_value_name
from crews.importer.report import ImportReport, NoteLevel

_PROMPT_FUNCTIONS = frozenset({"input", "request_human_input", "confirm", "ask"})
_BEFORE_TOOL_HOOKS = frozenset(
    {"before_tool_call", "before_tool_call_crew", "register_before_tool_call_hook", "PRE_TOOL_CALL"}
)
_OTHER_HOOKS = frozenset(
    name
    for point in ("after_tool_call", "before_llm_call", "after_llm_call")
    for name in (point, f"{point}_crew", f"register_{point}_hook")
) | {"on", "register_hook"}
_KICKOFF_METHODS = frozenset({"kickoff", "kickoff_async", "akickoff", "kickoff_for_each"})


def find_human_checks(files: ProjectFiles, checks: HumanChecks, report: ImportReport) -> None:
    """Add to `checks` what the Python among `files` asks of a person."""
    nodes = [node for tree in _parse_files(files) for node in ast.walk(tree)]
    functions = [node for node in nodes if isinstance(node, FunctionNode)]
    prompting_names = _find_prompting_functions(functions)
    for node in nodes:
        if isinstance(node, FunctionNode | ast.ClassDef) and (tool_name := _get_runtime_tool_name(node)):
            checks.runtime_tool_names[node.name] = tool_name
            if _list_called_names(node) & prompting_names:
                checks.tool_names.append(node.name)
    for hook_name, registration in _list_registrations(nodes):
        _add_hook(hook_name, registration, hook_name in prompting_names, checks, report)
    if any(_has_decorator(function, "human_feedback") for function in functions):
        kickoffs = [function for function in functions if _list_called_names(function) & _KICKOFF_METHODS]
        checks.add_flow_feedback(may_precede_crew=any(_has_decorator(function, "listen") for function in kickoffs))
    checks.settings_in_code |= {name for name, value in _list_assignments(nodes) if not _is_empty_literal(value)}


def _parse_files(files: ProjectFiles) -> Iterator[ast.Module]:
    for path, content in files.items():
        if path.suffix == ".py":
            # A file that the crew needs and that can't be parsed is reported by `apply_python_settings`.
            with (
                suppress(SyntaxError, ValueError, RecursionError, MemoryError),
                warnings.catch_warnings(action="ignore"),
            ):
                yield ast.parse(content)


def _list_called_names(node: ast.AST) -> set[str]:
    return {get_last_identifier(child.func) for child in ast.walk(node) if isinstance(child, ast.Call)}


def _has_decorator(function: FunctionNode, name: str) -> bool:
    return name in map(get_last_identifier, function.decorator_list)


def _find_prompting_functions(functions: list[FunctionNode]) -> set[str]:
    """Return the names of the functions that prompt a person, directly or through other functions."""
    caller_names: dict[str, set[str]] = {}
    for function in functions:
        for called_name in _list_called_names(function):
            caller_names.setdefault(called_name, set()).add(function.name)
    names = set(_PROMPT_FUNCTIONS)
    pending_names = list(_PROMPT_FUNCTIONS)
    while pending_names:
        # These names are shared by unrelated classes.
        new_names = caller_names.get(pending_names.pop(), set()) - names - {"run", "_run", "__init__"}
        names |= new_names
        pending_names += new_names
    return names


def _get_runtime_tool_name(node: FunctionNode | ast.ClassDef) -> str | None:
    """Return the name of the tool that the class or function `node` defines, or None if it is not a tool."""
    if isinstance(node, ast.ClassDef):
        if not any(get_last_identifier(base).endswith("Tool") for base in node.bases):
            return None
        names = (value for name, value in _list_assignments(list(node.body)) if name == "name")
        return next((get_value_name(value.value) for value in names if isinstance(value, ast.Constant)), node.name)
    for decorator in node.decorator_list:
        if get_last_identifier(decorator) == "tool":
            match decorator:
                case ast.Call(args=[ast.Constant(str(name)), *_]):
                    return name
            return node.name
    return None


def _list_assignments(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Yield the name and value of each assignment and keyword argument."""
    for node in nodes:
        match node:
            case ast.keyword(str(name), value):
                yield name, value
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield get_last_identifier(target), value


def _is_empty_literal(node: ast.expr) -> bool:
    return (isinstance(node, ast.Constant) and not node.value) or (isinstance(node, ast.List) and not node.elts)


def _list_registrations(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Yield the name of each hook function, with the decorator or the call that registers it."""
    hook_names = _BEFORE_TOOL_HOOKS | _OTHER_HOOKS
    registration_functions = {name for name in hook_names if name.startswith("register_")}
    for node in nodes:
        if isinstance(node, FunctionNode):
            for decorator in node.decorator_list:
                if get_last_identifier(decorator) in hook_names:
                    yield node.name, decorator
        elif isinstance(node, ast.Call) and node.args and get_last_identifier(node) in registration_functions:
            hook = node.args[-1]
            prompts = _list_called_names(hook) & _PROMPT_FUNCTIONS  # in a lambda
            yield min(prompts, default=get_last_identifier(hook)), node


def _add_hook(name: str, registration: ast.expr, is_prompting: bool, checks: HumanChecks, report: ImportReport) -> None:
    is_before_tool = any(get_last_identifier(node) in _BEFORE_TOOL_HOOKS for node in ast.walk(registration))
    location = f"hook {name}"
    if is_before_tool and is_prompting:
        report.add_note(
            NoteLevel.CHANGED, location, "It asks a person before a tool runs, so those tools need approval."
        )
        checks.tool_names += _read_tool_filter(registration)
    elif is_before_tool:
        message = "It is code, and may block tool calls. Write its condition as a tool's `approval`."
        report.add_note(NoteLevel.ACTION, location, message)
    elif is_prompting:
        report.add_note(
            NoteLevel.CHANGED, location, "It asks a person during the run, so a person now reviews the crew's result."
        )
        checks.reviews_result = True
    else:
        report.add_note(NoteLevel.DROPPED, location, "It is code.")


def _read_tool_filter(registration: ast.expr) -> list[str | None]:
    """Return the names in a hook's `tools` argument. `None` stands for every tool."""
    for keyword in registration.keywords if isinstance(registration, ast.Call) else ():
        if keyword.arg == "tools" and isinstance(keyword.value, ast.List | ast.Tuple) and keyword.value.elts:
            return [
                get_value_name(item.value) if isinstance(item, ast.Constant) else None for item in keyword.value.elts
            ]
    return [None]
