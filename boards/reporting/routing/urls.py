"""The URLs of a crew's routing pages."""

from django.urls import path

from boards.reporting.routing import views

urlpatterns = [
    path("", views.render_routing_page, name="routing"),
    path("try/", views.preview_route_view, name="routing-preview"),
    path("vouch/", views.confirm_labels_view, name="routing-confirm-labels"),
    path("examples/", views.render_examples_page, name="routing-examples"),
    path("examples/upload/", views.upload_examples_view, name="routing-upload"),
    path("examples/<int:example>/", views.relabel_example_view, name="routing-relabel"),
    path("examples/<int:example>/delete/", views.delete_example_view, name="routing-delete"),
    path("label/", views.render_label_queue_page, name="routing-queue"),
    path("cards/<uuid:task_id>/", views.render_task_prediction, name="routing-prediction"),
    path("cards/<uuid:task_id>/label/", views.label_task_view, name="routing-label"),
    path("cards/<uuid:task_id>/skip/", views.skip_task_labelling_view, name="routing-skip"),
]
