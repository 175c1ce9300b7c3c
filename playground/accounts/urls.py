"""The routes of the account pages. The gate lets unauthenticated clients reach each of them."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from playground.accounts import views

urlpatterns = [
    path("login", views.SignIn.as_view()),
    path("logout", LogoutView.as_view(next_page="/login")),
    path("join/<slug:token>", views.join),
    path("account", views.account),
]
