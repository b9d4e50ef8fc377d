from tests.support.crews import CUSTOMER_ATTRIBUTES

CREW = "crews/support/"


def test_put_based_on_an_older_version_keeps_later_changes_and_refuses_a_clash(app):
    app.apply_crew()
    read = app.get(CREW)
    app.put(f"{CREW}?based_on=1", read | {"name": "Help"})
    merged = app.put(f"{CREW}?based_on=1", read | {"fallback": "billing"})
    assert (merged["name"], merged["fallback"]) == ("Help", "billing")
    assert "name" in app.put(f"{CREW}?based_on=1", read | {"name": "Desk"}, expect=409)["detail"]
    app.put(f"{CREW}?based_on=0", read, expect=409)
    assert app.http.get(CREW).headers["Crew-Version"] == "3"


def test_versions_list_their_differences_and_a_repeated_rollback_adds_one(app):
    app.apply_crew()
    app.apply_crew(name="Help")
    app.create_client("operator").post(f"{CREW}versions/1/rollback/", expect=403)
    app.create_client("admin", "sales").get(f"{CREW}versions/", expect=404)
    app.post(f"{CREW}versions/9/rollback/", expect=404)
    assert [app.post(f"{CREW}versions/1/rollback/")["version"] for _ in range(2)] == [3, 3]
    latest = app.get(f"{CREW}versions/?limit=1")["results"][0]
    assert (latest["number"], latest["author"], latest["changes"]) == (3, "admin", ['~ name: "Help" → "Support"'])
    assert app.get(CREW) == app.get(f"{CREW}versions/1/")


def test_advice_names_a_missing_fallback_a_crowded_agent_and_agents_that_sound_alike(app, shop):
    app.apply_crew()
    assert app.get(f"{CREW}advice/")["results"] == []
    tools = {f"tool_{number}": {"http": {"url": shop.url}} for number in range(10)}
    agents = {"technical": {"handles": "Refunds, and any invoice.", "tools": list(tools)[:9]}}
    app.apply_crew(fallback=None, model="google/gemini", tools=tools, agents=agents)
    assert [(each["code"], each["entry"]) for each in app.get(f"{CREW}advice/")["results"]] == [
        ("no_key", ""),
        ("no_fallback", ""),
        ("alike", "technical"),
        ("many_tools", "technical"),
        ("unused_tool", "tool_9"),
    ]


def test_tools_test_call_reads_and_never_writes(app, shop):
    app.apply_crew()
    refund = {"arguments": {"invoice": "I-7", "amount": 5}, "attributes": CUSTOMER_ATTRIBUTES}
    assert app.post(f"{CREW}tools/issue_refund/test/", refund)["status"] == "withheld"
    app.post(f"{CREW}tools/get_account/test/", {}, expect=400)
    app.create_client("operator").post(
        f"{CREW}tools/get_account/test/", {"attributes": CUSTOMER_ATTRIBUTES}, expect=403
    )
    assert shop.received == []
    assert "pro" in app.post(f"{CREW}tools/get_account/test/", {"attributes": CUSTOMER_ATTRIBUTES})["content"]
