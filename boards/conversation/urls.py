"""The URLs of the composer, and of saved replies."""

from django.urls import path

from boards.conversation import views

urlpatterns = [
    path("cards/<uuid:task_id>/respond/", views.send_response_view, name="respond"),
    path("cards/<uuid:task_id>/saved-replies/", views.render_reply_choices, name="reply-choices"),
    path("crews/<str:slug>/saved-replies/", views.render_saved_replies_page, name="saved-replies"),
    path("crews/<str:slug>/saved-replies/new/", views.store_saved_reply_view, name="add-saved-reply"),
    path("crews/<str:slug>/saved-replies/<int:reply_id>/", views.store_saved_reply_view, name="change-saved-reply"),
    path(
        "crews/<str:slug>/saved-replies/<int:reply_id>/delete/",
        views.delete_saved_reply_view,
        name="delete-saved-reply",
    ),
]
