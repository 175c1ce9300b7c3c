"""The page's routes for a workspace's runs. They are no public interface."""

from django.urls import path

from playground.runs import views

urlpatterns = [
    path("workspaces/<workspace>/runs", views.RunList.as_view()),
    path("workspaces/<workspace>/runs/<run>", views.RunDetail.as_view()),
    path("workspaces/<workspace>/runs/<run>/back", views.GoBack.as_view()),
]
