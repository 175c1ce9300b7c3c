"""Deletes old records, a little at a time, so that other writers never wait long."""

from datetime import datetime

from django.db import transaction

from playground import limits
from playground.telemetry.models import Block, RequestRecord, RunRecord, Totals
from playground.telemetry.recording.store import IDS_IN_A_QUERY


def delete_some(before: datetime) -> bool:
    """Deletes one batch of the records that ended before `before`. Returns whether it found any."""
    requests, runs = (
        list(model.objects.filter(ended__lt=before).values_list("id", flat=True)[:IDS_IN_A_QUERY])
        for model in (RequestRecord, RunRecord)
    )
    if not (requests or runs):
        return False
    with transaction.atomic():
        Totals.lock()
        RequestRecord.objects.filter(id__in=requests).delete()
        Block.objects.filter(number__in={key // limits.BLOCK_RECORDS for key in requests}).delete()
        RunRecord.objects.filter(id__in=runs).delete()
    return True
