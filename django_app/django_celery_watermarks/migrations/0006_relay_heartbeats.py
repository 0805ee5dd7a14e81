"""The table in which relays say that they are running."""

from importlib import import_module

from django.db import migrations, models

_exact_text = import_module("django_celery_watermarks.migrations.0003_exact_text_on_mysql")


class Migration(migrations.Migration):
    dependencies = [("django_celery_watermarks", "0005_gather_tenants_rows")]

    operations = [
        migrations.CreateModel(
            name="RelayHeartbeat",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("seen_at", models.DateTimeField()),
                (
                    "fault",
                    models.TextField(blank=True, help_text="Why it can deliver nothing for now."),
                ),
            ],
            options={"default_permissions": ()},
        ),
        _exact_text._convert("relayheartbeat"),
    ]
