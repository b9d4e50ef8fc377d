"""The URLs of the health check, the Prometheus metrics and the status page."""

from django.urls import path

from boards.monitoring import views

urlpatterns = [
    path("healthz", views.check_health),
    path("metrics", views.export_prometheus_metrics_view, name="prometheus"),
    path("status/", views.render_status_page, name="status"),
]
