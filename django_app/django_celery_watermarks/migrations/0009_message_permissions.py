from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("django_celery_watermarks", "0008_tenants_and_order"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="queue",
            options={
                "default_permissions": ("view",),
                "permissions": (
                    ("control_queue", "Can pause, resume and override queue"),
                    ("view_message", "Can view queued message"),
                    ("revoke_message", "Can revoke queued message"),
                    ("run_message", "Can run now or release queued message"),
                ),
            },
        ),
    ]
