"""Reading a workflow's stages and files, and an agent's prompt, through REST."""


def test_staff_read_a_workflows_stages_and_files_and_a_requester_does_not(app, apply_workflow):
    stages = {
        "write": {"agent": "writer", "task": "Write.", "output_file": "drafts/{topic}.md"},
        "edit": {"agent": "editor", "task": "Edit.", "output_file": "final/{topic}.md"},
        "print": {"agent": "printer", "task": "Print.", "when": "inputs.topic == 'ants'", "output_file": "page.txt"},
    }
    apply_workflow(stages)
    requester = app.create_client("submitter", "support")
    task = app.wait_until_finished_or_blocked(requester.submit_task(to="main", inputs={"topic": "bees"}))
    assert [(stage["name"], stage["state"], len(stage["cards"])) for stage in app.list_task_items(task, "stages")] == [
        ("write", "done", 1),
        ("edit", "done", 1),
        ("print", "skipped", 0),
    ]
    assert app.list_task_items(task, "files") == [{"name": "bees.md", "size": 22}, {"name": "edit-bees.md", "size": 22}]
    download_path = f"tasks/{task['id']}/files/download/"
    response = app.http.get(download_path, params={"name": "edit-bees.md"})
    assert response.text == "An answer from editor."
    assert response.headers["Content-Disposition"] == 'attachment; filename="edit-bees.md"'
    app.get(f"{download_path}?name=page.txt", expect=404)
    for path in (f"{download_path}?name=bees.md", f"tasks/{task['id']}/files/", f"tasks/{task['id']}/stages/"):
        requester.get(path, expect=403)


def test_task_without_a_workflow_has_no_stages_or_files(app, apply_workflow):
    apply_workflow({"write": {"agent": "writer", "task": "Write."}})
    task = app.submit_and_wait(to="writer")
    assert (app.list_task_items(task, "stages"), app.list_task_items(task, "files")) == ([], [])


def test_agents_prompt_is_read_part_by_part(app, apply_workflow):
    apply_workflow({"write": {"agent": "writer", "task": "Write."}}, agents={"writer": {"goal": "Explain {topic}."}})
    path = "crews/support/agents/writer/prompt/"
    assert {"title": "Goal", "text": "Your goal: Explain {topic}."} in app.get(path)["results"]
    app.get("crews/support/agents/nobody/prompt/", expect=404)
    app.create_client("submitter", "support").get(path, expect=403)
