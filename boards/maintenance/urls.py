"""The URL of the erasure page."""

from django.urls import path

from boards.maintenance import views

urlpatterns = [path("data/", views.render_erasure_page, name="erasure")]
