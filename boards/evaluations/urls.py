"""The URLs of a crew's evaluation, replay and rollout pages."""

from django.urls import path

from boards.evaluations.views import cases, evaluations
from boards.evaluations.views.replay import render_replay_page
from boards.evaluations.views.rollout import render_rollout_page, update_rollout_view

urlpatterns = [
    path("", evaluations.render_evaluations_page, name="evaluations"),
    path("evaluations/<int:evaluation_id>/", evaluations.render_evaluation_page, name="evaluation"),
    path("evaluations/<int:evaluation_id>/junit/", evaluations.download_junit_view, name="evaluation-junit"),
    path("evaluations/<int:evaluation_id>/stop/", evaluations.stop_evaluation_view, name="evaluation-stop"),
    path("sets/upload/", cases.upload_cases_view, name="cases-upload"),
    path("sets/from-cards/", cases.save_tasks_as_cases_view, name="cases-from-tasks"),
    path("sets/<int:set_id>/", cases.render_case_set_page, name="case-set"),
    path("sets/<int:set_id>/estimate/", cases.render_cost_estimate, name="case-set-estimate"),
    path("sets/<int:set_id>/run/", cases.start_evaluation_view, name="case-set-run"),
    path("sets/<int:set_id>/file/", cases.download_case_set_view, name="case-set-file"),
    path("sets/<int:set_id>/delete/", cases.delete_case_set_view, name="case-set-delete"),
    path("sets/<int:set_id>/cases/<int:case_id>/", cases.update_case_view, name="case-update"),
    path("sets/<int:set_id>/cases/<int:case_id>/delete/", cases.delete_case_view, name="case-delete"),
    path("replay/", render_replay_page, name="replay"),
    path("rollout/", render_rollout_page, name="rollout"),
    *(
        path(f"rollout/{action}/", update_rollout_view, {"action": action}, name=f"rollout-{action}")
        for action in ("start", "share", "promote", "roll-back")
    ),
]
