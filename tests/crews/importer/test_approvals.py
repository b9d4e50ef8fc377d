import json
from textwrap import dedent

import pytest

from crews.common.exceptions import InvalidInputError
from crews.config.document import build_json_document
from crews.config.services.entries import copy_without_entry
from crews.config.validation.crew import validate_crew_document
from tests.support.model import build_tool_call

ALL_TOOLS = ["SerperDevTool", "MailTool", "pay"]
TOOLS_CODE = """
from crewai import Agent, Crew, Task

class MailTool(BaseTool):
    name: str = "Send an Email"

    def _run(self):
        return deliver()

@tool("Issue refund")
def pay():
    return transfer()
"""


@pytest.fixture
def import_code(import_files):
    def run_import(agent_settings="", task_settings="", extra_code=""):
        crew_code = f"""
            clerk = Agent(role="Clerk", goal="Help.", tools=[SerperDevTool(), MailTool(), pay], {agent_settings})
            reply = Task(description="Reply.", agent=clerk, {task_settings})
            crew = Crew(agents=[clerk], tasks=[reply])
        """
        return import_files(None, None, TOOLS_CODE + dedent(crew_code) + dedent(extra_code))

    return run_import


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ('["send_an_email"]', ["MailTool"]),
        ('["Issue Refund", "MailTool"]', ["MailTool", "pay"]),
        ('["Search the internet with Serper"]', ["SerperDevTool"]),
        ("load_names()", ALL_TOOLS),
        ("[]", []),
    ],
)
def test_listed_tools_are_matched_by_their_runtime_names(import_code, names, expected):
    result = import_code(f"tools_requiring_approval={names}")

    assert result.document.get("tools_requiring_approval", []) == expected
    assert "Not carried over" not in result.report


def test_json_project_requires_approval_for_a_tool_of_the_agents_task(import_files):
    crew = {"agents": ["clerk"], "tasks": [{"description": "Reply.", "agent": "clerk", "tools": ["custom:pay"]}]}
    agent = {"role": "Clerk", "tools": ["SerperDevTool"], "settings": {"tools_requiring_approval": ["pay"]}}

    result = import_files(None, None, **{"crew.jsonc": json.dumps(crew), "agents/clerk.jsonc": json.dumps(agent)})

    assert result.document["tools_requiring_approval"] == ["pay"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('@before_tool_call(tools=["issue_refund"])\ndef check(context): context.request_human_input("OK?")', ["pay"]),
        ('@on(InterceptionPoint.PRE_TOOL_CALL, tools=["issue_refund"])\ndef check(context): input()', ["pay"]),
        ("def prompt(): input()\ndef check(context): prompt()\nregister_before_tool_call_hook(check)", ALL_TOOLS),
        ('def deliver(): input("Send it?")', ["MailTool"]),
        ('for each in load(): each.tools_requiring_approval = ["x"]', ALL_TOOLS),
        ("@before_tool_call\ndef log(context): print(context)", []),
    ],
)
def test_hook_or_tool_that_asks_a_person_becomes_an_approval(import_code, code, expected):
    assert import_code(extra_code=code).document.get("tools_requiring_approval", []) == expected


@pytest.mark.parametrize(
    ("task_settings", "code"),
    [
        ("human_input=settings.REVIEW", ""),
        ("", "for each in crew.tasks: each.human_input = True"),
        ("", '@after_llm_call\ndef check(context): context.request_human_input("OK?")'),
        (
            "",
            "class Main(Flow):\n    @start()\n    @human_feedback(message='OK?')\n    def draft(self): crew.kickoff()",
        ),
    ],
)
def test_request_for_feedback_becomes_a_review_stage(import_code, task_settings, code):
    result = import_code(task_settings=task_settings, extra_code=code)

    assert result.stages["reply_review"] == {"agent": "person", "reviews": "reply"}
    assert "tools_requiring_approval" not in result.document


@pytest.mark.parametrize("is_before_crew", [False, True])
def test_declarative_flow_keeps_its_human_feedback(import_files, is_before_crew):
    crew = {"agents": {"clerk": {"role": "Clerk", "tools": ["pay"]}}, "tasks": {"reply": {"description": "Reply."}}}
    feedback, work = {"human_feedback": {"message": "OK?"}}, {"do": {"call": "crew", "with": crew}}
    methods = {"work": work | feedback | {"start": True}}
    if is_before_crew:
        methods = {"gate": feedback | {"start": True}, "work": work | {"listen": "gate"}}

    result = import_files(None, None, **{"flow.json": json.dumps({"schema": "crewai.flow/v1", "methods": methods})})

    assert "reply_review" in result.stages
    assert result.document.get("tools_requiring_approval", []) == (["pay"] if is_before_crew else [])


@pytest.fixture
def connected_document(import_files, shop):
    agents = "scout: {role: Scout, llm: openai/scout, tools: [get_account], tools_requiring_approval: [Get Account]}"
    document = import_files(agents, "gather: {description: Look., agent: scout}").document
    del document["unconnected_tools"]
    return document | {"tools": {"get_account": {"description": "Look.", "http": {"url": f"{shop.url}/accounts/A1"}}}}


def test_imported_tool_waits_for_approval_once_it_is_connected_as_a_read(app, model, connected_document):
    app.put("crews/news/", connected_document)
    model.set_replies(scout=[build_tool_call("get_account"), "Done."])

    task = app.submit_task(crew="news")

    (approval,) = app.list_task_items(
        app.wait_for_task(task, lambda current: app.list_task_items(current, "approvals")), "approvals"
    )
    assert approval["tool"] == "get_account"


def test_setting_is_refused_where_it_would_not_be_enforced(connected_document):
    assert (
        validate_crew_document(
            build_json_document(copy_without_entry(connected_document, "tools", "get_account"))
        ).tools
        == {}
    )
    with pytest.raises(InvalidInputError, match="there is no tool “get_acount”"):
        validate_crew_document(build_json_document(connected_document | {"tools_requiring_approval": ["get_acount"]}))
    connected_document["tools"]["get_account"]["approval"] = "never"
    with pytest.raises(InvalidInputError, match="must be `always`"):
        validate_crew_document(build_json_document(connected_document))
