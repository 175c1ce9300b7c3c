"""The Django project: its apps, the APIs for programs, and the `hotloop` command."""
