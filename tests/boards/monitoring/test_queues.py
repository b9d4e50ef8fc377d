"""The pages that show workers' and agents' queues."""


def test_agent_page_and_status_page_show_queues(app, people):
    app.apply_crew(agents={"billing": {"queue": "payments"}})
    admin = people("admin")

    assert "<dt>Queue</dt><dd>payments</dd>" in admin.get("/crews/support/agents/billing/")
    assert '<td data-label="Queues:">default</td>' in admin.get("/status/")
