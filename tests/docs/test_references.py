from crews.config.schema.crew import build_crew_json_schema
from docs.generate import render_generated_files


def test_generated_docs_match_the_code():
    stale = [path.name for path, text in render_generated_files().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `python docs/generate.py`."


def test_every_setting_of_the_crew_file_is_explained():
    schema = build_crew_json_schema()
    sections = [schema, *schema["$defs"].values()]
    settings = [(section["title"], *item) for section in sections for item in section.get("properties", {}).items()]
    assert [(title, name) for title, name, setting in settings if not setting.get("description")] == []
