from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="export",
            name="token",
            field=models.UUIDField(
                help_text="Its form's, which exports once.", null=True, unique=True
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="token",
            field=models.UUIDField(
                help_text="Its form's, which orders once.", null=True, unique=True
            ),
        ),
    ]
