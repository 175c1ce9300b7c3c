from django.apps.registry import Apps
from django.db import migrations, models
from django.db.models.functions import Coalesce


def find_conversations(apps: Apps, _: object) -> None:
    """A run that is no longer stored, or was never the server's, is a conversation by itself."""
    runs = apps.get_model("runs", "Run").objects.filter(id=models.OuterRef("run_id"))
    first = Coalesce(models.Subquery(runs.values("conversation")), "run_id")
    apps.get_model("telemetry", "RunRecord").objects.update(conversation=first)


def add_text(model: str, name: str) -> migrations.RunSQL:
    """For such a column, Django's own operation would copy all of a table in SQLite."""
    field = models.TextField(blank=True, default="", db_default="")
    return migrations.RunSQL(
        f"ALTER TABLE telemetry_{model} ADD COLUMN {name} text NOT NULL DEFAULT ''",
        f"ALTER TABLE telemetry_{model} DROP COLUMN {name}",
        state_operations=[migrations.AddField(model, name, field)],
    )


class Migration(migrations.Migration):
    dependencies = [("telemetry", "0002_reasoning_tokens"), ("runs", "0006_conversations")]

    operations = [
        add_text("benchmark", "kv_dtype"),
        add_text("requestrecord", "client"),
        add_text("requestrecord", "tool"),
        add_text("requestrecord", "kv_dtype"),
        migrations.AddField("requestrecord", "tool_calls", models.IntegerField(null=True)),
        migrations.AddField("requestrecord", "experts", models.IntegerField(null=True)),
        migrations.AddField("requestrecord", "experts_per_token", models.IntegerField(null=True)),
        migrations.AddField("requestrecord", "experts_per_pass", models.FloatField(null=True)),
        migrations.AddField("runrecord", "tool_calls", models.IntegerField(null=True)),
        migrations.AddField(
            "runrecord", "conversation", models.UUIDField(null=True, db_index=True)
        ),
        migrations.RunPython(find_conversations, migrations.RunPython.noop),
    ]
