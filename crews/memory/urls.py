"""The URLs of a crew's memory page."""

from django.urls import path

from crews.memory import views

urlpatterns = [
    path("", views.render_memory_page, name="memory"),
    path("forget/", views.delete_requester_memories_view, name="delete-requester-memories"),
    path("<uuid:memory_id>/correct/", views.correct_memory_view, name="correct-memory"),
    path("<uuid:memory_id>/forget/", views.delete_memory_view, name="delete-memory"),
]
