from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("telemetry", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="requestrecord",
            name="reasoning_tokens",
            field=models.IntegerField(null=True),
        ),
    ]
