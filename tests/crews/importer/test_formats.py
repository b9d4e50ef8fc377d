import json

import pytest

from crews.common.exceptions import ApplicationError
from crews.importer.crewai import import_project


def test_tasks_become_the_stages_of_a_workflow_that_takes_every_request(import_files):
    result = import_files()
    assert result.document["crew"] == "news"
    assert result.document["routing"]["rules"] == [{"when": "true", "to": "main"}]
    assert [(name, stage["agent"]) for name, stage in result.stages.items()] == [
        ("gather", "scout"),
        ("write", "author"),
    ]
    assert (result.agents["scout"]["allow_delegation"], result.document["memory"]) == (False, False)
    assert "input topic" in result.report
    assert "No crew.py was found" in result.report


def test_async_tasks_fork_from_the_last_synchronous_task_and_the_next_one_joins_them(import_files):
    async_flags = {"a": False, "b": True, "c": "yes", "d": False, "e": False}
    stages = import_files(
        tasks=json.dumps(
            {name: {"description": name, "async_execution": is_async} for name, is_async in async_flags.items()}
        )
    ).stages
    assert [stage.get("after") for stage in stages.values()] == [None, None, ["a"], ["b", "c"], None]
    assert [stage.get("context") for stage in stages.values()] == [None, ["a"], ["a"], None, None]


def test_context_keeps_earlier_tasks_and_an_empty_one_stays_empty(import_files):
    result = import_files(
        tasks="{a: {description: A}, b: {description: B, context: []}, c: {description: C, context: [a, z]}}"
    )
    assert [stage.get("context") for stage in result.stages.values()] == [None, [], ["a"]]
    assert "“z” in `context`" in result.report


@pytest.mark.parametrize(
    ("llm", "model"),
    [
        ("gpt-4o", "openai/gpt-4o"),
        ("claude-haiku-4-5", "anthropic/claude-haiku-4-5"),
        ("gemini/gemini-2.5-pro", "google/gemini-2.5-pro"),
        ("groq/openai/gpt-oss-20b", None),
        ("{model: openai/local, base_url: 'http://gpu.example/v1'}", None),
    ],
)
def test_model_is_renamed_or_else_reported(import_files, llm, model):
    result = import_files(agents=f"scout: {{role: Scout, llm: {llm}}}")
    assert result.agents["scout"].get("model") == model
    assert ("The crew's model stands in" in result.report) == (model is None)


def test_unsupported_settings_are_reported(import_files):
    result = import_files(
        agents="main: {role: Boss, max_iter: 0, max_rpm: '9', multimodal: true, knowledge_sources: [a.pdf]}"
    )
    assert result.agents["main_2"]["max_rpm"] == 9
    for expected in (
        "`max_iter`",
        "`multimodal`",
        "`knowledge_sources`",
        "called main_2",
        "agent scout is not defined",
    ):
        assert expected in result.report
    assert "agent" not in result.stages["gather"]


def test_every_kind_of_tool_stays_by_name_and_no_key_comes_with_it(import_files):
    agent = {"tools": ["custom:look up", "escalate"], "mcps": ["https://mcp.example/?key=hush"]}
    result = import_files(
        json.dumps({"scout": agent}), "gather: {description: Go., agent: Scout, tools: ['pkg:Reader']}"
    )
    assert result.agents["scout"]["tools"] == ["look_up", "tool_escalate", "mcp_example"]
    assert result.stages["gather"]["tools"] == ["Reader", "mcp_example"]
    assert len(result.document["unconnected_tools"]) == 4
    assert "hush" not in f"{result.document}{result.report}"


def test_placeholders_keep_their_crewai_meaning(import_files):
    result = import_files(tasks="gather: {description: 'Under ${budget}, as {user.name}.', agent: author}")
    assert result.stages["gather"]["task"] == "Under $ {budget}, as {user.name}."
    assert result.document["inputs"] == {"user.name": "{user.name}"}


def test_human_input_is_a_persons_review(import_files):
    stages = import_files(tasks="{a: {description: A, human_input: true}, b: {description: B}}").stages
    assert list(stages) == ["a", "a_review", "b"]
    assert stages["a_review"] == {"agent": "person", "reviews": "a"}


def test_json_project_may_have_comments_and_trailing_commas(import_files):
    crew = """\ufeff{"name": "Desk work", /* who */ "agents": ["clerk",], "process": "hierarchical",
      "manager_agent": "boss", "inputs": {"site": "https://a.example/,]"}, // defaults
      "tasks": [{"name": "file", "description": "File {site}.", "agent": "clerk"}]}"""
    clerk = '{"role": "Clerk", "settings": {"max_iter": 4, "allow_delegation": true}}'
    result = import_files(None, None, **{"crew.jsonc": crew, "agents/clerk.jsonc": clerk, "agents/boss.json": "{}"})
    assert (result.document["crew"], result.document["inputs"]) == ("Desk-work", {"site": "https://a.example/,]"})
    assert (result.agents["clerk"]["max_iter"], result.agents["clerk"]["allow_delegation"]) == (4, True)
    assert result.workflow["manager"] == "boss"


def test_flows_inline_crew_is_imported_and_its_other_methods_are_reported(import_files):
    flow = """
    schema: crewai.flow/v1
    state: {default: {subject: bees}}
    methods:
      study:
        do:
          call: crew
          with: {agents: {scout: {role: Scout}}, tasks: [{description: "Study {topic}."}], inputs: {topic: ants}}
          inputs: {topic: "${state.subject}"}
      announce: {listen: study, do: {call: agent}}
    """
    result = import_files(None, None, **{"flow.yaml": flow})
    assert (list(result.stages), result.document["inputs"]) == (["task_1"], {"topic": "bees"})
    assert "method announce" in result.report


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"notes.txt": b"Hello"}, "No CrewAI crew was found"),
        ({"agents.yaml": b"a: {role: A}"}, "no tasks.yaml beside it"),
        ({"a/agents.yaml": b"", "b/agents.yaml": b""}, "several crews"),
        ({"agents.yaml": b"a:\n\trole: A"}, "agents.yaml: line 2"),
        ({"agents.yaml": b"role: A"}, "must be a mapping"),
        ({"agents.yaml": b"a: {}", "tasks.yaml": b"t: {agent: a}"}, "task t has no description"),
        ({"agents.yaml": b"#" * 2**21}, "at most 1 MB"),
        ({"crew.jsonc": b'{\n/* a\nb */ "agents" []}'}, "line 3"),
        ({"crew.json": b'{"agents": ["../secret"]}'}, "there is no agents/"),
    ],
)
def test_invalid_project_is_rejected_with_its_cause(files, expected):
    with pytest.raises(ApplicationError, match=expected):
        import_project(files)
