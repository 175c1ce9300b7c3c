"""The responses that `previous_response_id` may name."""

from django.db import models


class StoredResponse(models.Model):
    """A response of /v1/responses. Its JSON is ASCII text, as PostgreSQL's refuses U+0000."""

    id = models.CharField(primary_key=True, max_length=64)
    owner = models.CharField(max_length=64, db_index=True)
    created = models.DateTimeField(auto_now_add=True, db_index=True)
    size = models.IntegerField()  # of the two texts
    response = models.TextField()
    conversation = models.TextField()  # every item so far, so that it outlives earlier responses
