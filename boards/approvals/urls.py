"""The URLs of the write switch, the pauses and the secrets."""

from django.urls import path

from boards.approvals import views

urlpatterns = [
    path("writes/on/", views.set_writes_enabled_view, {"enabled": True}, name="enable-writes"),
    path("writes/off/", views.set_writes_enabled_view, {"enabled": False}, name="disable-writes"),
    path("pause/", views.set_paused_view, {"paused": True}, name="pause"),
    path("resume/", views.set_paused_view, {"paused": False}, name="resume"),
    path("crews/<str:slug>/pause/", views.set_paused_view, {"paused": True}, name="pause"),
    path("crews/<str:slug>/resume/", views.set_paused_view, {"paused": False}, name="resume"),
    path("crews/<str:slug>/agents/<str:agent>/pause/", views.set_paused_view, {"paused": True}, name="pause"),
    path("crews/<str:slug>/agents/<str:agent>/resume/", views.set_paused_view, {"paused": False}, name="resume"),
    path("secrets/", views.render_secrets_page, name="secrets"),
    path("secrets/<slug:name>/delete/", views.delete_secret_view, name="delete-secret"),
]
