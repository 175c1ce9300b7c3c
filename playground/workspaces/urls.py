"""This app's HTTP routes and websockets. They are the page's own, and no public interface."""

from django.urls import include, path

from playground.workspaces import transfer_views, views
from playground.workspaces.execution import ExecutionConsumer

_one = [
    path("", views.WorkspaceDetail.as_view()),
    path("files", views.FileList.as_view()),
    path("files/<int:number>", views.FileDetail.as_view()),
    path("files/<int:number>/encoding", views.Encodings.as_view()),
    path("import", transfer_views.AddFiles.as_view()),
    path("zip", transfer_views.Zip.as_view()),
    path("patch", transfer_views.Patch.as_view()),
]
urlpatterns = [
    path("workspaces/", views.WorkspaceList.as_view()),
    path("workspaces/sandbox", views.SandboxStatus.as_view()),
    path("workspaces/sift", transfer_views.UploadFilter.as_view()),
    path("workspaces/import", transfer_views.Import.as_view()),
    path("workspaces/<workspace>/", include(_one)),
]
sockets = [path("ws/workspaces/<workspace>/execute", ExecutionConsumer.as_asgi())]
