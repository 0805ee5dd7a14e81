"""A letter's tenant, and what a job needs in order to be paced, to wait, and to be made once.

A relay fills in the tenants of the letters that are there: see `letters/indexing.py`.
"""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_celery_watermarks", "0006_relay_heartbeats"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="letterjob",
            options={
                "default_permissions": (),
                "verbose_name": "replay or discard",
                "verbose_name_plural": "replays and discards",
            },
        ),
        migrations.AddField(
            model_name="deadletter",
            name="tenant",
            field=models.CharField(
                blank=True, help_text="NULL until it is indexed.", max_length=255, null=True
            ),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="due_at",
            field=models.DateTimeField(help_text="It does nothing before then.", null=True),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="full_queues",
            field=models.JSONField(help_text="Those whose letters wait for room.", null=True),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="in_doubt",
            field=models.PositiveIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="rate",
            field=models.FloatField(help_text="The most letters a second.", null=True),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="summary",
            field=models.JSONField(help_text="Its letters, as they were confirmed.", null=True),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="token",
            field=models.CharField(
                help_text="Its confirmation's, which makes one job.",
                max_length=32,
                null=True,
                unique=True,
            ),
        ),
        migrations.AddField(
            model_name="letterjob",
            name="wait",
            field=models.BooleanField(
                db_default=False, default=False, help_text="It waits for room."
            ),
        ),
        migrations.AlterField(
            model_name="deadletter",
            name="searchable",
            field=models.TextField(blank=True, help_text="What a search reads, redacted."),
        ),
        migrations.AddIndex(
            model_name="deadletter",
            index=models.Index(fields=["tenant", "buried_at", "id"], name="watermarks_dead_tenant"),
        ),
    ]
