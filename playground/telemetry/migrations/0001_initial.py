from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Benchmark",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created", models.DateTimeField()),
                ("finished", models.DateTimeField(null=True)),
                ("alive_until", models.DateTimeField()),
                ("suite", models.IntegerField()),
                ("worker", models.TextField()),
                ("model", models.TextField()),
                ("engine", models.TextField()),
                ("device", models.TextField()),
                ("dtype", models.TextField()),
                ("read_ceiling", models.FloatField()),
                ("requests_done", models.IntegerField(default=0)),
                ("results", models.JSONField(default=dict)),
                ("problem", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Block",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
                ("layout", models.CharField(max_length=16)),
                ("earliest", models.FloatField()),
                ("latest", models.FloatField()),
                ("labels", models.JSONField()),
                ("rows", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="RunRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("run_id", models.UUIDField(unique=True)),
                ("ended", models.DateTimeField(db_index=True)),
                ("elapsed_ms", models.FloatField()),
                ("front", models.CharField(max_length=32)),
                ("owner", models.TextField()),
                ("status", models.CharField(max_length=32)),
                ("model", models.TextField(blank=True)),
                ("engine", models.TextField(blank=True)),
                ("attempts", models.IntegerField(default=0)),
                ("output_tokens", models.IntegerField(default=0)),
                ("queue_ms", models.FloatField(default=0)),
                ("prefill_ms", models.FloatField(default=0)),
                ("decode_ms", models.FloatField(default=0)),
                ("tests_ms", models.FloatField(default=0)),
                ("spans", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Totals",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("counts", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="RequestRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("request_id", models.CharField(max_length=128, unique=True)),
                ("ended", models.DateTimeField(db_index=True)),
                ("elapsed_ms", models.FloatField()),
                ("front", models.CharField(max_length=32)),
                ("kind", models.CharField(max_length=32)),
                ("owner", models.TextField()),
                ("run_id", models.UUIDField(null=True)),
                ("worker", models.TextField(blank=True)),
                ("ending", models.CharField(max_length=32)),
                ("error", models.CharField(blank=True, max_length=64)),
                ("accepted", models.BooleanField(null=True)),
                ("model", models.TextField(blank=True)),
                ("engine", models.TextField(blank=True)),
                ("device", models.TextField(blank=True)),
                ("dtype", models.TextField(blank=True)),
                ("ranks", models.IntegerField(null=True)),
                ("queue_ms", models.FloatField(null=True)),
                ("first_token_ms", models.FloatField(null=True)),
                ("decode_ms", models.FloatField(null=True)),
                ("paused_ms", models.FloatField(null=True)),
                ("tokens_per_second", models.FloatField(null=True)),
                ("bandwidth_share", models.FloatField(null=True)),
                ("passes", models.IntegerField(null=True)),
                ("prompt_tokens", models.IntegerField(null=True)),
                ("cached_tokens", models.IntegerField(null=True)),
                ("output_tokens", models.IntegerField(default=0)),
                ("accepted_draft_tokens", models.IntegerField(null=True)),
                ("rejected_draft_tokens", models.IntegerField(null=True)),
                ("prompt_cut", models.BooleanField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("run_id__isnull", False)),
                        fields=["run_id"],
                        name="requests_of_run",
                    )
                ],
            },
        ),
    ]
