from io import StringIO

import pytest
from django.core.management import call_command

from crews.accounts.actor import CLI_ACTOR
from crews.config.document import build_json_document, parse_yaml_document
from crews.config.services.apply import apply_crew

FILES = {
    "config/agents.yaml": "scout: {role: Scout, llm: openai/scout}\nauthor: {role: Author, llm: openai/author}",
    "config/tasks.yaml": "gather: {description: 'On {topic}.', agent: scout}\nb: {description: Write., agent: author}",
    "crew.py": "Agent(config=agents['scout'], tools=[SerperDevTool()])\nAgent(config=agents['author'])",
    ".venv/other/agents.yaml": "",
}


def test_imported_project_applies_and_runs_once_its_unconnected_tool_is_removed(app, model, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    output, report = StringIO(), StringIO()
    call_command("import", "crewai", str(tmp_path / "config"), "--crew", "news", stdout=output, stderr=report)
    assert "tool SerperDevTool: Not connected" in report.getvalue()
    document = parse_yaml_document(output.getvalue().encode())
    apply_crew(document, CLI_ACTOR, None)
    response = app.post("crews/news/tasks/", {"message": "Go.", "inputs": {"topic": "bees"}}, expect=400)
    assert "SerperDevTool" in str(response)

    del document.data["agents"]["scout"]["tools"]
    apply_crew(build_json_document(document.data), CLI_ACTOR, None)
    assert app.submit_and_wait(crew="news", inputs={"topic": "bees"})["answer"] == "An answer from author."
    assert "On bees." in model.get_requests("scout")[0].text
    assert "An answer from scout." in model.get_requests("author")[0].text


def test_missing_directory_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="is not a directory"):
        call_command("import", "crewai", str(tmp_path / "nowhere"))
