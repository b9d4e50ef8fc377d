"""The URLs of the chat page and of attachments. The WebSocket URLs are in `routing.py`."""

from django.urls import path

from boards.realtime import views

urlpatterns = [
    path("chat/", views.render_token_chat_page),
    path("crews/<str:slug>/chat/", views.start_chat_view, name="chat"),
    path("cards/<uuid:task_id>/attachments/<uuid:attachment_id>/", views.download_attachment_view, name="attachment"),
]
