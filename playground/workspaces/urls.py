"""This app's HTTP routes and websockets."""

from django.urls import URLPattern, URLResolver

urlpatterns: list[URLPattern | URLResolver] = []
sockets: list[URLPattern] = []
