"""The tables behind the dashboard. None of them holds a prompt, a task or code."""

from django.db import models


class Ending(models.TextChoices):
    STOP = "stop", "Finished"
    LENGTH = "length", "Hit its token limit"
    CANCELLED = "cancelled", "Cancelled"
    LEFT = "left", "Client left"
    ERROR = "error", "Failed"


class RequestRecord(models.Model):
    """One request. A figure is null when the request ended without it."""

    request_id = models.CharField(max_length=128, unique=True)
    ended = models.DateTimeField(db_index=True)
    elapsed_ms = models.FloatField()
    front = models.CharField(max_length=32)
    kind = models.CharField(max_length=32)
    # Names, not foreign keys: a record outlives its user and its run.
    owner = models.TextField()
    run_id = models.UUIDField(null=True)
    worker = models.TextField(blank=True)
    ending = models.CharField(max_length=32)
    error = models.CharField(max_length=64, blank=True)  # the code: a message can quote the prompt
    accepted = models.BooleanField(null=True)
    client = models.TextField(blank=True, default="", db_default="")  # the program that sent it
    tool_calls = models.IntegerField(null=True)  # in the reply, if it was offered tools
    tool = models.TextField(blank=True, default="", db_default="")  # the first that it called

    # The request's `stats`.
    model = models.TextField(blank=True)
    engine = models.TextField(blank=True)
    device = models.TextField(blank=True)
    dtype = models.TextField(blank=True)
    ranks = models.IntegerField(null=True)
    queue_ms = models.FloatField(null=True)
    first_token_ms = models.FloatField(null=True)
    decode_ms = models.FloatField(null=True)
    paused_ms = models.FloatField(null=True)
    tokens_per_second = models.FloatField(null=True)
    bandwidth_share = models.FloatField(null=True)
    passes = models.IntegerField(null=True)
    prompt_tokens = models.IntegerField(null=True)
    cached_tokens = models.IntegerField(null=True)
    output_tokens = models.IntegerField(default=0)
    reasoning_tokens = models.IntegerField(null=True)
    accepted_draft_tokens = models.IntegerField(null=True)
    rejected_draft_tokens = models.IntegerField(null=True)
    prompt_cut = models.BooleanField(null=True)
    kv_dtype = models.TextField(blank=True, default="", db_default="")
    experts = models.IntegerField(null=True)  # this and the next two are of one layer of a mixture
    experts_per_token = models.IntegerField(null=True)
    experts_per_pass = models.FloatField(null=True)

    class Meta:
        indexes = (
            models.Index(
                fields=["run_id"], condition=models.Q(run_id__isnull=False), name="requests_of_run"
            ),
        )

    @property
    def passes_per_second(self) -> float | None:
        is_timed = self.passes and self.decode_ms
        return (self.passes - 1) * 1000 / self.decode_ms if is_timed else None


class RunRecord(models.Model):
    """One run of the agent, and where its time went."""

    run_id = models.UUIDField(unique=True)
    ended = models.DateTimeField(db_index=True)
    elapsed_ms = models.FloatField()
    front = models.CharField(max_length=32)  # server, or the command: fix, chat or acp
    conversation = models.UUIDField(null=True, db_index=True)  # the id that its turns share
    owner = models.TextField()
    status = models.CharField(max_length=32)  # the ending's `status` or `code`
    model = models.TextField(blank=True)
    engine = models.TextField(blank=True)
    attempts = models.IntegerField(default=0)
    tool_calls = models.IntegerField(null=True)  # that the model made
    output_tokens = models.IntegerField(default=0)
    queue_ms = models.FloatField(default=0)
    prefill_ms = models.FloatField(default=0)
    decode_ms = models.FloatField(default=0)
    tests_ms = models.FloatField(default=0)
    spans = models.JSONField(default=list)  # of [part, attempt, start in ms, length in ms]


class Benchmark(models.Model):
    """One measurement of a worker. These are kept for ever."""

    created = models.DateTimeField()
    finished = models.DateTimeField(null=True)
    alive_until = models.DateTimeField()  # its thread renews this, unless the server has stopped
    suite = models.IntegerField()  # results compare only within one version of the workloads
    worker = models.TextField()
    model = models.TextField()
    engine = models.TextField()
    device = models.TextField()
    dtype = models.TextField()
    kv_dtype = models.TextField(blank=True, default="", db_default="")
    read_ceiling = models.FloatField()  # bytes a second
    requests_done = models.IntegerField(default=0)
    results = models.JSONField(default=dict)  # by workload, the median of each figure
    problem = models.TextField(blank=True)


class Totals(models.Model):
    """The one row of counters behind /metrics, which retention never lowers."""

    counts = models.JSONField(default=dict)

    @classmethod
    def lock(cls) -> "Totals":
        """Locks the totals' row until the transaction ends, and returns it.

        All code that changes records holds this lock, so that on any database ids appear in order.
        """
        return cls.objects.select_for_update().get_or_create(id=1)[0]


class Block(models.Model):
    """The request records of one range of ids, packed for numpy. It is a cache, safe to delete."""

    number = models.BigIntegerField(primary_key=True)  # its records' ids, over BLOCK_RECORDS
    layout = models.CharField(max_length=16)
    earliest = models.FloatField()  # seconds since 1970
    latest = models.FloatField()
    labels = models.JSONField()
    rows = models.BinaryField()
