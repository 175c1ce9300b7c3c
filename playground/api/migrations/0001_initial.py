from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="StoredResponse",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("owner", models.CharField(db_index=True, max_length=64)),
                ("created", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("size", models.IntegerField()),
                ("response", models.TextField()),
                ("conversation", models.TextField()),
            ],
        ),
    ]
