"""Applies what a project's Python adds to its YAML: tools, models, the process, the manager and the task order."""

import ast
import re
from pathlib import PurePosixPath

from crews.importer.code.assembly import ProjectAssembler
from crews.importer.code.statements import StaticInterpreter, find_component_calls
from crews.importer.code.values import CodeTooComplexError, Definition, get_last_identifier
from crews.importer.files import ProjectFiles
from crews.importer.project import UNRESOLVED_TOOLS, CrewAIProject, flatten_values
from crews.importer.report import ImportReport, NoteLevel

_COMPONENT_PATTERN = re.compile(rb"\b(Agent|Task|Crew)\s*\(|@CrewBase")
_TOOL_MENTION_PATTERN = re.compile(rb"^[^#\n]*tool", re.IGNORECASE | re.MULTILINE)
_FLOW_CLASS_PATTERN = re.compile(rb"^class \w+\(Flow\b", re.MULTILINE)
_NO_CODE_MESSAGE = (
    "No crew.py was found. Projects usually set their tools, process and manager there, so check that no agent "
    "lacks a tool. The tasks run in the order of their file."
)


def apply_python_settings(project: CrewAIProject, files: ProjectFiles, report: ImportReport) -> None:
    """Interpret the Python in `files` statically and update `project`.

    If the agents' tools cannot be determined, each agent gets the `UNRESOLVED_TOOLS` placeholder.
    """
    sources = {path: content for path, content in files.items() if path.suffix == ".py"}
    paths = [path for path, content in sources.items() if _COMPONENT_PATTERN.search(content) or path.name == "crew.py"]
    for path in (path for path, content in sources.items() if _FLOW_CLASS_PATTERN.search(content)):
        report.add_note(NoteLevel.DROPPED, str(path), "The flow around the crew is code. Rebuild its steps as stages.")
    if not paths:
        report.add_note(NoteLevel.ACTION, "project", _NO_CODE_MESSAGE)
        return
    interpreter = StaticInterpreter(project, files)
    try:
        for path in sorted(paths, key=lambda path: (path.name != "crew.py", b"@CrewBase" not in sources[path])):
            _evaluate_module(interpreter, path, report)
        is_complete = ProjectAssembler(project, interpreter.components, report).assemble_project()
    except SyntaxError as error:
        _mark_tools_unresolved(project, f"{path} or a file that it imports is not valid Python: {error}.", report)
    except ValueError, RecursionError, MemoryError, CodeTooComplexError:
        _mark_tools_unresolved(project, "The code is too complex to read.", report)
    else:
        component_calls = {call for path in paths for call in find_component_calls(interpreter.trees[path])}
        has_unevaluated_tools = any(map(_has_tools_argument, component_calls - interpreter.evaluated_calls))
        mentions_tools = any(_TOOL_MENTION_PATTERN.search(sources[path]) for path in paths)
        if interpreter.has_lost_tools or (mentions_tools and not is_complete) or has_unevaluated_tools:
            _mark_tools_unresolved(project, "The code may give out tools in a way that can't be followed.", report)
        elif not is_complete:
            report.add_note(
                NoteLevel.ACTION, "project", "Some of the code could not be followed. Compare the agents' settings."
            )


def _evaluate_module(interpreter: StaticInterpreter, path: PurePosixPath, report: ImportReport) -> None:
    """Load the module at `path`, then interpret each function with a component call that has not been evaluated.

    Functions that construct a crew are interpreted first.
    """
    scope = interpreter.load_module(path)
    definitions = [value for value in scope.values() if isinstance(value, Definition) and value.scope is scope]
    functions = list(definitions)
    for definition in definitions:
        if isinstance(definition.node, ast.ClassDef) and find_component_calls(definition.node):
            members = interpreter.call_definition(definition, [], {}).settings.values()
            functions += [member for member in members if isinstance(member, Definition)]
    functions.sort(key=lambda function: "Crew" not in map(get_last_identifier, find_component_calls(function.node)))
    for function in functions:
        if function.has_decorator("before_kickoff") or function.has_decorator("after_kickoff"):
            report.add_note(
                NoteLevel.DROPPED, str(path), f"The hook {function.name} is code. A tool stage can do its work."
            )
            interpreter.call_definition(function, [], {})  # the hook may assign tools
        elif (
            not isinstance(function.node, ast.ClassDef)
            and set(find_component_calls(function.node)) - interpreter.evaluated_calls
        ):
            interpreter.call_definition(function, [], {})


def _has_tools_argument(call: ast.Call) -> bool:
    return any(keyword.arg in ("tools", None) for keyword in call.keywords)


def _mark_tools_unresolved(project: CrewAIProject, reason: str, report: ImportReport) -> None:
    hint = f"So each agent has the tool {UNRESOLVED_TOOLS.name}: replace it with its real tools, or remove it."
    report.add_note(NoteLevel.ACTION, "project", f"{reason} {hint}")
    for agent in project.agents.values():
        agent["tools"] = flatten_values([agent.get("tools"), UNRESOLVED_TOOLS])
