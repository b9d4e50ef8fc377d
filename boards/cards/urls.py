"""The URLs of a task's page, and of the actions on tasks."""

from django.urls import path

from boards.cards.views import actions, detail

urlpatterns = [
    path("cards/<uuid:task_id>/", detail.render_task_page, name="task"),
    path("cards/<uuid:task_id>/file/", detail.download_output_file_view, name="download"),
    path("cards/<uuid:task_id>/steps/<int:seq>/", detail.render_step_detail, name="step"),
    path(
        "cards/<uuid:task_id>/writes/<uuid:write_id>/yes/",
        actions.record_write_outcome_view,
        {"happened": True},
        name="write-applied",
    ),
    path(
        "cards/<uuid:task_id>/writes/<uuid:write_id>/no/",
        actions.record_write_outcome_view,
        {"happened": False},
        name="write-not-applied",
    ),
    path("commands/<slug:name>/", actions.run_command_view, name="command"),
    path("approvals/<uuid:approval_id>/approve/", actions.decide_approval_view, {"approved": True}, name="approve"),
    path("approvals/<uuid:approval_id>/reject/", actions.decide_approval_view, {"approved": False}, name="reject"),
]
