"""The one row that belongs to the installation as a whole."""

from django.db import models


class Installation(models.Model):
    # It signs cookies and links, so every web server needs the same one, and so does a back-up.
    secret_key = models.TextField()
