"""The page's routes for a workspace's runs. They are no public interface."""

from django.urls import path

from playground.runs import views

urlpatterns = [
    path("workspaces/<workspace>/runs", views.Runs.as_view()),
    path("workspaces/<workspace>/runs/<run>", views.OneRun.as_view()),
    path("workspaces/<workspace>/runs/<run>/back", views.GoingBack.as_view()),
]
