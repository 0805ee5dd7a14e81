"""On PostgreSQL, a commit that added outbox rows wakes the relay, at no cost of a statement."""

from typing import Any

from django.db import migrations

_TABLE = "django_celery_watermarks_outboxmessage"


def _on_postgresql(*statements: str) -> Any:
    def run(apps: Any, editor: Any) -> None:
        if editor.connection.vendor == "postgresql":
            for statement in statements:
                editor.execute(statement)

    return run


class Migration(migrations.Migration):
    dependencies = [("django_celery_watermarks", "0001_initial")]

    operations = [
        migrations.RunPython(
            _on_postgresql(
                "CREATE FUNCTION watermarks_notify() RETURNS trigger LANGUAGE plpgsql AS "
                "$$ BEGIN NOTIFY celery_watermarks_outbox; RETURN NULL; END $$",
                f"CREATE TRIGGER watermarks_notify AFTER INSERT ON {_TABLE} "
                "FOR EACH STATEMENT EXECUTE FUNCTION watermarks_notify()",
            ),
            _on_postgresql("DROP FUNCTION watermarks_notify() CASCADE"),
            hints={"model_name": "outboxmessage"},
        )
    ]
