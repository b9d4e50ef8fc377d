import pytest

CREW = """
from crewai import LLM, Agent, Crew, Process, Task
from crewai_tools import SerperDevTool as Search
from pydantic import BaseModel, Field
from news.kit import readers

open({marker!r}, "w")
fast = LLM(model="gemini/gemini-2.5-flash", temperature=0.2, api_key="hush")

class Fact(BaseModel):
    text: str = Field(..., description="One sentence.")
    year: int | None = None

class Facts(BaseModel):
    facts: list[Fact]

@CrewBase
class News:
    def __init__(self):
        self.search = Search(api_key="hush")

    @agent
    def finder(self):
        tools = [self.search, *readers]
        if self.online:
            tools.append(Browser.visit)
        return Agent(config=self.agents_config["scout"], tools=tools, llm=fast, max_iter=7)

    @agent
    def author(self):
        return HouseAgent(config=self.agents_config["author"], tools=[Thesaurus()])

    @task
    def outline(self):
        return Task(description=f"Outline {{self.topic}}.", agent=self.author(), guardrail=is_short)

    @task
    def collect(self):
        return Task(
            config=self.tasks_config["gather"], agent=self.finder(), context=[self.outline()], output_pydantic=Facts
        )

    @crew
    def crew(self):
        return Crew(agents=self.agents, tasks=self.tasks, process=Process.hierarchical, manager_llm="gpt-4o")
"""


def test_crew_py_is_read_and_never_run(import_files, tmp_path):
    result = import_files(code=CREW.format(marker=str(tmp_path / "ran")), **{"news/kit.py": "readers = [PdfReader()]"})
    assert not (tmp_path / "ran").exists()
    scout, gather = result.agents["scout"], result.stages["gather"]
    assert scout["tools"] == ["SerperDevTool", "PdfReader", "visit"]
    assert result.agents["author"]["tools"] == ["Thesaurus"]
    assert (scout["model"], scout["temperature"], scout["max_iter"]) == ("google/gemini-2.5-flash", 0.2, 7)
    assert (result.workflow["process"], result.workflow["manager"]) == ("hierarchical", "openai/gpt-4o")
    assert list(result.stages) == ["outline", "gather"]
    assert result.stages["outline"]["task"] == "Outline {topic}."
    assert (gather["agent"], gather["context"]) == ("scout", ["outline"])
    assert gather["output"]["properties"]["facts"]["items"]["required"] == ["text"]
    assert "task write: The code leaves it out" in result.report
    assert "guardrail is_short is code" in result.report
    assert "hush" not in f"{result.document}{result.report}"


COMPLETE_CREW_CODE = """
scout = Agent(config=agents["scout"])
author = Agent(config=agents["author"])
crew = Crew(agents=[scout, author], tasks=[Task(config=tasks["gather"]), Task(config=tasks["write"])])
"""


@pytest.mark.parametrize(
    "code",
    [
        "Agent(config=",
        "team = [Agent(config=each, tools=[Search()]) for each in agents.values()]",
        "for name in agents:\n    team.append(Agent(config=agents[name], tools=kit[name]))",
        "Crew(agents=[build('scout', [SearchTool()])], tasks=jobs)",
        COMPLETE_CREW_CODE + "for each in crew.agents:\n    each.tools.append(Search())",
        COMPLETE_CREW_CODE + "for each in crew.agents:\n    each.tools = [Search()]",
        COMPLETE_CREW_CODE.replace('["scout"]', '["scout"], **extras()'),
        "a = 'x'\n" + "a = a + a\n" * 40 + COMPLETE_CREW_CODE,
    ],
)
def test_tools_that_cannot_be_read_become_an_unconnected_placeholder(import_files, code):
    result = import_files(code=code)
    assert "unread_tools" in result.agents["scout"]["tools"]
    assert list(result.stages) == ["gather", "write"]


def test_tool_added_after_the_agent_is_made_is_kept(import_files):
    result = import_files(code=COMPLETE_CREW_CODE + "scout.tools.append(Search())")
    assert (result.agents["scout"]["tools"], result.document["unconnected_tools"]) == (["Search"], ["Search"])


def test_crew_that_is_only_python_is_imported(import_files):
    code = """
    def build(city):
        guide = Agent(role="Guide", goal="Guide.", backstory="Local.", llm=ChatOpenAI(model_name="gpt-4o"))
        plan = Task(description=f"Plan a day in {city}.", agent=guide)
        boss = Agent(role="Boss")
        return Crew(agents=[guide], tasks=[plan], process=Process.hierarchical, manager_agent=boss)
    """
    result = import_files(None, None, code)
    assert result.stages == {"plan": {"agent": "guide", "task": "Plan a day in {city}."}}
    assert (result.agents["guide"]["model"], result.workflow["manager"]) == ("openai/gpt-4o", "boss")
