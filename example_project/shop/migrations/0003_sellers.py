from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0002_form_tokens"),
    ]

    operations = [
        migrations.AddField(
            model_name="order",
            name="seller",
            field=models.SlugField(
                blank=True, db_default="", help_text="Empty for the shop's own goods."
            ),
        ),
    ]
