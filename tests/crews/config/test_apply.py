import pytest

from crews.common.exceptions import InvalidInputError
from crews.config.models import Agent, Crew, CrewVersion
from tests.support.crews import build_support_crew, merge_settings

STAGE = {"agent": "general", "task": "Write it."}


@pytest.fixture
def crew(app):
    return build_support_crew(app.shop.url)


def test_put_creates_then_updates_and_a_repeat_makes_no_version(app, crew):
    assert app.put("crews/support/", crew, expect=201) == crew
    app.put("crews/support/", app.get("crews/support/"), expect=200)
    assert CrewVersion.objects.count() == 1

    app.put("crews/support/", crew | {"name": "Help"}, expect=200)
    assert app.get("crews/")["results"] == [{"crew": "support", "name": "Help", "paused": False}]
    assert list(app.get("crews/support/")["agents"]) == ["billing", "technical", "general"]


def test_dry_run_returns_the_diff_and_a_misspelt_parameter_is_rejected(app, crew):
    app.apply_crew()
    assert app.put("crews/support/?dry_run=true", crew | {"name": "Help"})["changes"] == ['~ name: "Support" → "Help"']
    assert "did you mean dry_run" in app.put("crews/support/?dryrun=1", crew | {"name": "Help"}, expect=400)["detail"]
    assert app.get("crews/support/") == crew


def test_invalid_file_changes_nothing(app, crew):
    app.apply_crew()
    for field, invalid_settings in {
        "agents.general.max_concurent_tasks": {"agents": {"general": {"max_concurent_tasks": 5}}},
        "tools.issue_refund.approval": {"tools": {"issue_refund": {"approval": "amuont > 5"}}},
        "crew": {"crew": "other"},
    }.items():
        changed = merge_settings(
            merge_settings(crew, {"name": "Help", "agents": {"sales": {"handles": "Quotes."}}}), invalid_settings
        )
        assert [error["field"] for error in app.put("crews/support/", changed, expect=400)["errors"]] == [field]
    assert app.get("crews/support/") == crew
    assert Agent.objects.count() == 3


def test_save_reports_a_removed_agent_and_warns_once_of_a_required_input(app, crew):
    app.apply_crew()
    changed = merge_settings(crew, {"agents": {"technical": None, "general": {"goal": "Sell {product}."}}})
    first = app.put("crews/support/?dry_run=true", changed)
    assert (first["removed"], "doesn't give {product}" in first["warnings"][0]) == (["technical"], True)
    app.put("crews/support/", changed)
    assert app.put("crews/support/?dry_run=true", changed)["warnings"] == []


def test_failure_while_saving_leaves_no_part_of_the_crew(app, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(Agent.objects, "bulk_create", fail)
    with pytest.raises(OSError, match="No space"):
        app.apply_crew()
    assert (Crew.objects.count(), CrewVersion.objects.count()) == (0, 0)


def test_ids_in_any_script_are_distinct_and_equivalent_ids_are_rejected(app):
    agents = {key: {"handles": key} for key in ("Tier 2", "請求", "技術")}
    app.apply_crew(agents=agents)
    assert [app.submit_and_wait(to=key)["agent"] for key in agents] == list(agents)
    assert app.post("crews/support/agents/Tier 2/pause/")["agent"] == "Tier 2"
    with pytest.raises(InvalidInputError, match="“tier-2” can't be told from the destination “Tier 2”"):
        app.apply_crew(agents=agents | {"tier-2": {"handles": "More."}})


def test_renamed_agent_keeps_its_history(app):
    app.apply_crew()
    task = app.submit_and_wait(to="billing")
    agent_id = Agent.objects.get(slug="billing").pk
    app.apply_crew(agents={"billing": {"name": "Accounts"}})
    assert Agent.objects.get(name="Accounts").pk == agent_id
    assert [listed_task["id"] for listed_task in app.get("tasks/?agent=billing")["results"]] == [task["id"]]


def test_rest_cannot_add_code_to_run_or_files_to_read(app, crew):
    guarded = {"guardrails": [{"python": "textwrap:dedent"}]}
    for code in (
        {"tools": {"run": {"python": "textwrap:dedent"}}},
        {"tools": {"run": {"mcp": {"command": ["true"], "tools": ["run"]}}}},
        {"knowledge": {"pricing": {"files": ["pricing.md"]}}},
        {"workflows": {"w": {"handles": "W.", "stages": {"s": STAGE | guarded}}}},
        {"agents": {"general": guarded}},
    ):
        assert (
            "only with `crewboard apply`" in app.put("crews/support/", merge_settings(crew, code), expect=400)["detail"]
        )


def test_rest_may_keep_or_remove_code_but_not_change_it(app, crew, tmp_path):
    (tmp_path / "stock_room.py").write_text('def count(item: str) -> int:\n    """In stock."""\n    return 1\n')
    app.apply_crew(tmp_path, tools={"count": {"python": "stock_room:count"}})
    applied = app.get("crews/support/")

    app.put("crews/support/", applied | {"name": "Help"}, expect=200)
    app.put("crews/support/", merge_settings(applied, {"tools": {"count": {"python": "stock_room:other"}}}), expect=400)
    app.put("crews/support/", crew, expect=200)
    app.put("crews/support/", applied, expect=400)


def test_only_an_installation_admin_may_change_where_a_secret_is_sent(app, crew):
    with_secret = merge_settings(
        crew, {"tools": {"get_account": {"http": {"headers": {"Authorization": "Bearer ${SHOP}"}}}}}
    )
    moved = merge_settings(
        with_secret, {"tools": {"get_account": {"http": {"url": f"{app.shop.url}/elsewhere/{{account}}"}}}}
    )
    admin = app.create_client("admin", "support")

    admin.put("crews/support/", with_secret, expect=403)
    app.put("crews/support/", with_secret, expect=201)
    admin.put("crews/support/", with_secret | {"name": "Help"}, expect=200)
    assert "tools.get_account" in admin.put("crews/support/", moved, expect=403)["detail"]
    admin.put("crews/support/", crew, expect=200)
