import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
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
                ("replaying_to", models.TextField(blank=True, default="")),
                ("envelope", models.BinaryField()),
                ("root_id", models.CharField(blank=True, max_length=255)),
                ("inbox_key", models.CharField(blank=True, max_length=32)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["task_id"], name="watermarks_dead_task_id"),
                    models.Index(fields=["root_id"], name="watermarks_dead_root"),
                    models.Index(fields=["inbox_key"], name="watermarks_dead_key"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("queue", "letter_id"), name="watermarks_dead_unique"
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
