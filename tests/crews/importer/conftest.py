from textwrap import dedent

import pytest

from crews.importer.crewai import import_project

AGENTS = """
scout: {role: "{topic} scout", goal: Find facts., backstory: Curious.}
author: {role: Author, goal: Write well., backstory: Terse.}
"""
TASKS = """
gather: {description: "Gather facts on {topic}.", expected_output: A list., agent: scout}
write: {description: Write them up., expected_output: A page., agent: author, output_file: "out/{topic}.md"}
"""


class ImportedCrew:
    def __init__(self, result):
        self.document, self.report = result.document, result.format_report()
        self.agents, self.workflow = self.document["agents"], self.document["workflows"]["main"]
        self.stages = self.workflow["stages"]


@pytest.fixture
def import_files():
    """A function that imports a project of two agents and two tasks.

    Its arguments replace files, and None omits one.
    """

    def run_import(agents=AGENTS, tasks=TASKS, code=None, **other_files):
        files = {"news/config/agents.yaml": agents, "news/config/tasks.yaml": tasks, "news/crew.py": code} | other_files
        return ImportedCrew(
            import_project({path: dedent(text).encode() for path, text in files.items() if text is not None})
        )

    return run_import
