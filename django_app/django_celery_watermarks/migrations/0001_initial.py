import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="LetterJob",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("action", models.CharField(help_text="replay or discard", max_length=16)),
                ("criteria", models.JSONField()),
                ("to", models.TextField(blank=True)),
                ("force", models.BooleanField(default=False)),
                ("requested_by", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("total", models.PositiveBigIntegerField()),
                ("done", models.PositiveBigIntegerField(default=0)),
                (
                    "left",
                    models.JSONField(default=dict, help_text="How many did not go, by cause."),
                ),
                ("last_buried_at", models.DateTimeField(null=True)),
                ("last_id", models.BigIntegerField(default=0)),
                ("held_until", models.DateTimeField(default=django.utils.timezone.now)),
                ("last_error", models.TextField(blank=True)),
                ("is_stopping", models.BooleanField(default=False)),
                ("finished_at", models.DateTimeField(db_index=True, null=True)),
            ],
            options={
                "verbose_name": "bulk job",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="LetterTally",
            fields=[
                ("kind", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("task", models.CharField(max_length=255)),
                ("exception", models.CharField(max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("reason", models.CharField(max_length=32)),
                ("exact", models.TextField()),
                ("letters", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DeadLetter",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("letter_id", models.CharField(max_length=255)),
                ("task", models.CharField(blank=True, max_length=255)),
                ("task_id", models.CharField(blank=True, max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("reason", models.CharField(max_length=32)),
                ("detail", models.TextField(blank=True)),
                ("exception", models.CharField(blank=True, max_length=255)),
                ("traceback", models.TextField(blank=True)),
                ("worker", models.CharField(blank=True, max_length=255)),
                ("starts", models.PositiveIntegerField(default=0)),
                ("buried_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("enqueued_at", models.DateTimeField(blank=True, null=True)),
                ("envelope", models.BinaryField()),
                ("kind", models.CharField(editable=False, help_text="Its tally.", max_length=32)),
                (
                    "exact",
                    models.TextField(blank=True, help_text="JSON of the names that fit no column."),
                ),
                (
                    "searchable",
                    models.TextField(blank=True, help_text="Its arguments and detail, redacted."),
                ),
                ("replaying_to", models.TextField(blank=True, default="")),
                ("root_id", models.CharField(blank=True, max_length=255)),
                ("inbox_key", models.CharField(blank=True, max_length=32)),
            ],
            options={
                "permissions": (
                    ("replay_deadletter", "Can replay dead letter"),
                    ("discard_deadletter", "Can discard dead letter"),
                ),
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(fields=["buried_at", "id"], name="watermarks_dead_age"),
                    models.Index(fields=["kind", "buried_at", "id"], name="watermarks_dead_kind"),
                    models.Index(fields=["task_id"], name="watermarks_dead_task_id"),
                    models.Index(fields=["root_id"], name="watermarks_dead_root"),
                    models.Index(fields=["inbox_key"], name="watermarks_dead_key"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("letter_id", "queue"), name="watermarks_dead_unique"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="InboxEntry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("key", models.CharField(max_length=32, unique=True)),
                ("task", models.CharField(max_length=255)),
                ("task_id", models.CharField(max_length=255)),
                ("root_id", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "ignored",
                    models.BooleanField(
                        default=False, help_text="It was replaced, or raised Ignore."
                    ),
                ),
                ("result", models.BinaryField(blank=True, null=True)),
                ("content_type", models.CharField(blank=True, max_length=255)),
                ("content_encoding", models.CharField(blank=True, max_length=32)),
            ],
            options={
                "verbose_name_plural": "inbox entries",
                "indexes": [models.Index(fields=["created_at", "id"], name="watermarks_inbox_age")],
            },
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[],
            options={
                "permissions": (("control_queue", "Can pause, resume and override queue"),),
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_celery_watermarks.lettertally",),
        ),
        migrations.CreateModel(
            name="OutboxMessage",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("task", models.CharField(max_length=255)),
                ("task_id", models.CharField(max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("written_by", models.CharField(blank=True, max_length=255)),
                ("written_by_id", models.CharField(blank=True, max_length=255)),
                ("publish_id", models.CharField(max_length=32)),
                ("envelope", models.BinaryField()),
                ("lane", models.PositiveSmallIntegerField(default=1)),
                ("due_ms", models.BigIntegerField(default=0)),
                ("idempotency_key", models.CharField(blank=True, max_length=32)),
                ("extras", models.JSONField(blank=True, null=True)),
                ("root_id", models.CharField(max_length=255)),
                ("inbox_key", models.CharField(blank=True, max_length=32)),
                (
                    "paced_for",
                    models.CharField(
                        blank=True,
                        help_text="The queue in which it waits for room.",
                        max_length=255,
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("next_attempt_at", models.DateTimeField(blank=True, null=True)),
                ("last_error", models.TextField(blank=True)),
                ("delivered_at", models.DateTimeField(blank=True, null=True)),
                ("resends", models.PositiveIntegerField(default=0)),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["delivered_at", "paced_for", "id"], name="watermarks_outbox_due"
                    ),
                    models.Index(fields=["root_id"], name="watermarks_outbox_root"),
                    models.Index(fields=["inbox_key"], name="watermarks_outbox_key"),
                ],
            },
        ),
    ]
