"""Outbox rows name their tenant and their ordering key, and the relay's index has the tenant.

The columns have defaults in the database, so that an older release can still write rows.
"""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_celery_watermarks", "0007_letter_tenants_and_job_options")]

    operations = [
        migrations.AddField(
            model_name="outboxmessage",
            name="tenant",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        migrations.AddField(
            model_name="outboxmessage",
            name="ordering_key",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="A digest of the key, with its queue and its tenant.",
                max_length=32,
            ),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(
                fields=["delivered_at", "paced_for", "tenant", "id"], name="watermarks_outbox_lines"
            ),
        ),
        migrations.RemoveIndex(model_name="outboxmessage", name="watermarks_outbox_due"),
    ]
