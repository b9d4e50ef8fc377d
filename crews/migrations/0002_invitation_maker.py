from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("crews", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="invitation",
            name="made_by",
            field=models.CharField(default="", max_length=64),
        ),
    ]
